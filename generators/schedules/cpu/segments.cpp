// Blocks of 128 whose segments have a scale each. A group of blocks has a vector of scales.
#include <vector>

#include "schedules/cpu/schedule.h"

namespace hq::gen::cpu {
namespace {

class SegmentSchedule : public CpuSchedule {
 protected:
  SegmentSchedule(const ScheduleRequest& request, const CpuChoices& choices)
      : CpuSchedule(request, choices),
        segment_width_(request.segment_width),
        segments_(kTileSide / segment_width_),
        group_size_(knobs_->get("group", choices.group, {4, 8, 16, 32})) {
    space_.blocks = round_up(space_.blocks, group_size_);
  }

  Func by_groups(const Stages& stages, const Expr& input_distance) {
    Func first = stages.elements[0];
    cover(first, space_);
    first.split(b, group, member, group_size_, kWhole).split(i, vector, lane, lanes_, kWhole);
    by_segments(first, lane, lanes_, std::min(segment_width_, lanes_))
        .unroll(vector)
        .never_partition(member);
    prefetch_inputs(stages, input_distance);
    prefetch_output(first, output_ahead());
    return first;
  }

  Func per_group(const Func& func, const Func& first, int width) const {
    return with_extents(func, width, group_size_, 1).compute_at(first, group);
  }

  int segment_width_;
  int segments_;
  int group_size_;
};

class SegmentMapSchedule : public SegmentSchedule {
 public:
  SegmentMapSchedule(const ScheduleRequest& request, const CpuChoices& choices)
      : SegmentSchedule(request, choices) {}

  void apply(const Stages& stages) override {
    const Func first = by_groups(stages, input_ahead());
    per_group(stages.gathered, first, segments_).unroll(i).never_partition(b);
    for (const Func& func : stages.parameters) {
      per_group(func, first, segments_).vectorize(i).vectorize(b);
    }
  }
};

class SegmentMaximumSchedule : public SegmentSchedule {
 public:
  SegmentMaximumSchedule(const ScheduleRequest& request, const CpuChoices& choices)
      : SegmentSchedule(request, choices) {}

  int columns_per_maximum() const override { return segment_width_; }

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    levels_ = {magnitudes(bits)};
    for (int half = segment_width_ / 2; half >= 1; half /= 2) {
      levels_.push_back(folded(levels_.back(), half));
    }
    return levels_.back();
  }

  void apply(const Stages& stages) override {
    const Func first = by_groups(stages, max(space_.width * group_size_, input_ahead()));
    compute_per_row(stages);
    produce_by_groups(stages, group_size_);
    fold_levels(first);
    for (const Scoped& shared : stages.shared) {
      per_group(shared.func, first, segments_).vectorize(i).vectorize(b);
    }
    for (Scoped output : stages.statistics) {
      cover(output.func, {segments_, space_.blocks, space_.rows, space_.batch});
      output.func.split(b, group, member, group_size_, kWhole).unroll(i).never_partition(member);
      output.func.compute_with(first, group);
    }
  }

 private:
  // Once a block is down to one register, the rest work across the group.
  void fold_levels(const Func& first) {
    const int register_lanes = choices_.float_lanes * 4 / levels_[0].type().bytes();
    size_t narrow = 1;
    while (narrow + 1 < levels_.size() && kTileSide >> narrow > register_lanes) narrow++;
    for (size_t n = 0; n < levels_.size(); n++) {
      if (n < narrow) {
        levels_[n].compute_at(levels_[narrow], b);
      } else {
        per_group(levels_[n], first, kTileSide >> n);
      }
      if (n > 0) by_segments(levels_[n], i, kTileSide >> n, segment_width_ >> n);
      if (n > narrow) levels_[n].vectorize(b);
    }
    levels_[0].split(i, vector, lane, lanes_, kWhole).vectorize(lane).unroll(vector);
    levels_[narrow].never_partition(b);
  }

  std::vector<Func> levels_;
};

}  // namespace

std::unique_ptr<Schedule> segment_map_schedule(const ScheduleRequest& request,
                                               const CpuChoices& choices) {
  return std::make_unique<SegmentMapSchedule>(request, choices);
}

std::unique_ptr<Schedule> segment_maximum_schedule(const ScheduleRequest& request,
                                                   const CpuChoices& choices) {
  return std::make_unique<SegmentMaximumSchedule>(request, choices);
}

}  // namespace hq::gen::cpu
