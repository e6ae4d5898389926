#include <string>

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

  bool keeps_blocks() const override { return max_width_ > 0 || row_room_ > 0; }

  Func sum(const Func& terms, const std::vector<Func>& per_vector, int run_length) override {
    if (!per_vector.empty()) first_step_ = per_vector[0].name();
    return statistics_.emplace_back(
        ordered_sum(terms, per_vector, space_.width, group_size_, run_length));
  }

  void apply(const Stages& stages) override {
    Func first = stages.elements.empty() ? stages.statistics[0].func : stages.elements[0];
    if (!stages.elements.empty()) {
      cover(first, space_);
      first.split(b, group, member, group_size_, kWhole).split(i, vector, lane, lanes_, kWhole);
      first.vectorize(lane).never_partition(group_size_ > 1 ? member : vector);
      if (max_width_ > 0 && unrolls()) first.unroll(vector);
      read_inputs(stages);
      prefetch_output(first, output_ahead());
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
      stream(output.name(), lanes_);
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
  void read_inputs(const Stages& stages) {
    compute_per_row(stages);
    if (keeps_blocks()) {
      produce_by_groups(stages, group_size_);
    } else {
      produce_by_vectors(stages);
    }
    if (keeps_blocks() || !produced_.defined()) choose_when_to_divide(stages);
    if (source_ != Source::kElements) {
      prefetch_inputs(stages, max(space_.width * group_size_, input_ahead()));
      return;
    }
    // The first pass has arithmetic enough to hide its own fetching.
    for (const Halide::ImageParam& input : stages.streamed) {
      prefetch(keeps_blocks() ? produced_.name() : row_reader_, input.name(), input_ahead());
    }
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
