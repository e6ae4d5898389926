#include <algorithm>
#include <string>

#include "numerics/sum.h"
#include "schedules/cpu/schedule.h"

namespace hq::gen::cpu {
namespace {

// Short blocks go in groups, so that their scales fill a vector. While a group is encoded from the
// cache, the next one is fetched: otherwise memory and arithmetic would take turns.
class RowSchedule : public CpuSchedule {
 public:
  RowSchedule(const ScheduleRequest& request, const CpuChoices& choices)
      : CpuSchedule(request, choices), max_width_(request.size_class.max_width) {
    if (max_width_ > 0) {
      const int by_default = max_width_ < kTileSide ? choices.narrow_group : choices.group;
      group_size_ = knobs_->get("group", by_default, {4, 8, 16, 32});
    }
    space_.blocks = round_up(space_.blocks, group_size_);
  }

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    return statistics_.emplace_back(row_maximum(magnitudes(bits)).never_partition(b));
  }

  // Each level of a run's tree is a vector operation on the even and the odd lanes of the last.
  Func sum(const Func& terms, const std::vector<Func>& per_vector) override {
    const int run = max_width_ > 0 ? std::min(max_width_, kRunLength) : kRunLength;
    const bool is_one_run = max_width_ == run;
    // Several runs go together if the terms are so cheap that a few padded ones do not matter.
    const int runs =
        !is_one_run && per_vector.empty() ? knobs_->get("runs", choices_.runs, {1, 2, 4, 8}) : 1;
    const std::vector<int> widths = level_widths(run, is_one_run ? group_size_ : runs);
    std::vector<Func> levels{terms};
    for (size_t level = 1; level < widths.size(); level++) {
      Func sums("level");
      sums(i, b, y, z) = sum_of_neighbours(levels.back(), widths[level - 1] / widths[level]);
      levels.push_back(sums);
    }
    const size_t narrow = std::ranges::find(widths, choices_.float_lanes) - widths.begin();
    Func total("total");
    if (is_one_run) {
      // Once a level is down to one vector, the rest work across the blocks of the group.
      total(i, b, y, z) = total_of_one(levels.back());
      total.vectorize(b);
      for (size_t level = 0; level < levels.size(); level++) {
        if (level < narrow) {
          levels[level].compute_at(levels[narrow], b);
        } else {
          with_extents(levels[level], widths[level], group_size_, 1).compute_at(total, y);
        }
        if (level > narrow) levels[level].vectorize(i).vectorize(b);
        if (level > 0 && level <= narrow) levels[level].vectorize(i);
      }
      levels[narrow].never_partition(b);
    } else {
      // Or across the runs.
      const RDom steps(0, ceil_div(space_.width, run * runs));
      Func running = running_total(levels.back(), steps, runs);
      total(i, b, y, z) = finished_total(running, terms.outputs());
      running.compute_at(total, i);
      for (Func level : levels) level.compute_at(running, steps.x);
      if (runs == 1) {
        running.update().never_partition(steps.x);
      } else {
        levels[narrow].split(i, member, i, choices_.float_lanes, kWhole).never_partition(member);
        for (size_t level = 0; level < narrow; level++) {
          levels[level].compute_at(levels[narrow], member);
        }
      }
      for (size_t level = 1; level < levels.size(); level++) {
        if (widths[level] * runs > 1) levels[level].vectorize(i);
      }
    }
    levels[0].split(i, vector, lane, lanes_, kWhole).vectorize(lane);
    if (run > lanes_ && unrolls()) levels[0].unroll(vector);
    for (Func func : per_vector) func.compute_at(terms, vector).vectorize(i);
    if (!per_vector.empty()) first_step_ = per_vector[0].name();
    return statistics_.emplace_back(total);
  }

  void apply(const Stages& stages) override {
    Func first = stages.elements.empty() ? stages.statistics[0].func : stages.elements[0];
    if (!stages.elements.empty()) {
      cover(first, space_);
      first.split(b, group, member, group_size_, kWhole).split(i, vector, lane, lanes_, kWhole);
      first.vectorize(lane).never_partition(group_size_ > 1 ? member : vector);
      if (max_width_ > lanes_ && unrolls()) first.unroll(vector);
      prefetch_inputs(stages, max(space_.width * group_size_, input_ahead()));
      prefetch_output(first, output_ahead());
      choose_when_to_divide(stages);
    } else if (!row_reader_.empty()) {
      // A maximum alone widens nothing, and has no second pass in which to fetch.
      lowering_.pairs_lanes = false;
      prefetch(row_reader_, stages.streamed[0].name(), input_ahead());
    }
    for (const Halide::ImageParam& output : stages.by_products) {
      // One pass over the block does everything. Its first step reads the first input.
      for (size_t n = 0; n < stages.streamed.size(); n++) {
        prefetch(n == 0 ? first_step_ : output.name(), stages.streamed[n].name(), input_ahead());
      }
      prefetch(output.name(), output.name(), output_ahead());
    }
    for (Scoped output : stages.statistics) {
      cover(output.func, {1, space_.blocks, space_.rows, space_.batch});
      output.func.split(b, group, member, group_size_, kWhole);
      if (output.func.name() != first.name()) output.func.compute_with(first, group);
    }

    const auto per_group = [&](const Func& func) {
      return with_extents(func, 1, group_size_, 1).compute_at(first, group);
    };
    for (const Func& func : stages.parameters) per_group(func);
    for (const Func& func : statistics_) per_group(func);
    for (const Scoped& shared : stages.shared) {
      Func func = per_group(shared.func);
      if (group_size_ > 1) func.vectorize(b);
    }
  }

 private:
  // The nodes of a run at each level that is stored, when `together` runs share the last levels.
  std::vector<int> level_widths(int run, int together) {
    // The first level is of pairs, since the terms may come as even and odd lanes already.
    std::vector<int> widths{run, run / 2};
    if (choices_.adds_eights && run == kRunLength) {
      lowering_.adds_eights = true;
      widths.push_back(kEight);
      if (together >= kEight) widths.push_back(1);
    }
    while (widths.back() > 1) widths.push_back(widths.back() / 2);
    return widths;
  }

  std::string first_step_;
  int max_width_;
  int group_size_ = 1;
  std::vector<Func> statistics_;
};

}  // namespace

std::unique_ptr<Schedule> row_schedule(const ScheduleRequest& request, const CpuChoices& choices) {
  return std::make_unique<RowSchedule>(request, choices);
}

}  // namespace hq::gen::cpu
