// The loops that x86 and ARM share. A kernel runs on one thread: the runtime shares out the work.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "numerics/bits.h"
#include "schedules/schedule.h"

namespace hq::gen::cpu {

using Halide::MemoryType;
using Halide::RDom;
using Halide::Var;

// What the schedule of an instruction set decides. Most are the defaults of knobs.
struct CpuChoices {
  int lanes;         // Elements in one step of an inner loop.
  int float_lanes;   // Floats in a register.
  int group;         // Blocks of 128 or more whose scales are worked out together.
  int narrow_group;  // The same for narrower blocks.
  int stream_ahead;  // Elements by which a stream is fetched early; 0 leaves that to the hardware.
  int runs = 1;      // Runs of a long sum whose trees are finished together.
  bool adds_eights =
      false;  // Three levels of such a tree at once, for add_eights_in_register_halves().
  bool divides_early = false;
  bool shuffles_are_cheap = false;
  bool unrolls = true;
};

constexpr auto kWhole = Halide::TailStrategy::RoundUp;

inline const Var lane("lane"), vector("vector"), group("group"), member("member"), tile("tile");

// A constant 0 for a count of 0, which switches a prefetch off.
inline Expr times(int count, const Expr& distance) { return count == 0 ? 0 : distance * count; }

// Halide makes shuffles of the loads in nested vectors. For an index that divides, it would gather.
inline Func by_segments(Func func, const Var& column, int lanes, int width) {
  if (width == lanes || width == 1) return func.vectorize(column);
  const Var segment("segment");
  return func.split(column, segment, column, width, kWhole).vectorize(column).vectorize(segment);
}

// Each segment of 2 * `half` columns is folded in half, so that two registers become one by
// shuffles of wide parts. A reduction of each segment by itself would leave most lanes idle.
inline Func folded(const Func& last, int half) {
  const Expr left = i / half * (2 * half) + i % half;
  return defined_as("level", max(last(left, b, y, z), last(left + half, b, y, z)));
}

inline Func magnitudes(const Func& bits) {
  Func result("magnitudes");
  result(i, b, y, z) = magnitude(bits(i, b, y, z));
  return result;
}

class CpuSchedule : public Schedule {
 public:
  CpuSchedule(const ScheduleRequest& request, const CpuChoices& choices)
      : space_(request.space),
        source_(request.source),
        row_width_(request.row_width),
        row_room_(request.size_class.row_room),
        output_bits_(request.output_bits),
        choices_(choices),
        knobs_(request.knobs) {
    const int max_width = request.size_class.max_width;
    lanes_ = knobs_->get("lanes", choices.lanes, {16, 32, 64, 128});
    if (max_width > 0) lanes_ = std::min(lanes_, max_width);
    cache_level_ = knobs_->get("cache_level", 2, {1, 2});
    lowering_.shuffles_are_cheap = choices.shuffles_are_cheap;
    lowering_.pairs_bytes = request.encodes_in_bytes;
    // Parameters that vary by column have to be shuffled into pairs too.
    const bool by_column =
        request.pattern == Pattern::kColumnMap || request.pattern == Pattern::kShortRows;
    lowering_.pairs_lanes = request.widens_bf16 && (!by_column || choices.shuffles_are_cheap);
    space_.width = max_width > 0 ? max_width : round_up(space_.width, lanes_);
  }

  Func produce(const Func& values) override { return produced_ = values; }
  Func row_sum(const Func& terms) override;

  CpuLowering cpu_lowering() const override { return lowering_; }

 protected:
  // In elements.
  int input_ahead() const { return ahead("input_ahead"); }
  int output_ahead() const { return ahead("output_ahead"); }

  // Whether the vectors of a block of known width are written out.
  bool unrolls() const { return knobs_->get("unroll", choices_.unrolls ? 1 : 0, {0, 1}) != 0; }

  void prefetch(const std::string& stage, const std::string& buffer, const Expr& distance) {
    lowering_.prefetches.push_back({stage, buffer, distance, cache_level_});
  }

  void prefetch_inputs(const Stages& stages, const Expr& distance);

  void prefetch_output(const Func& output, const Expr& distance) {
    prefetch(output.name(), output.name(), distance);
    stream(output.name(), lanes_);
  }

  // If a step of `lanes` fills a line.
  void stream(const std::string& output, int lanes) {
    if (knobs_->get("stream", 1, {0, 1}) != 0 && lanes * output_bits_ >= 8 * kLineBytes) {
      lowering_.streamed_outputs.push_back(output);
    }
  }

  // A block of known width has too few steps to gain from an early start.
  void choose_when_to_divide(const Stages& stages) {
    if (!stages.divides || Halide::Internal::is_const(space_.width)) return;
    if (knobs_->get("divide_early", choices_.divides_early ? 1 : 0, {0, 1}) != 0) {
      lowering_.divides_early = stages.elements[0].name() + ".s0.i." + vector.name();
    }
  }

  // Each does nothing for an operator that has no such stage.
  void produce_by_vectors(const Stages& stages);
  void produce_by_groups(const Stages& stages, int group_size);
  void compute_per_row(const Stages& stages);

  // Over `width` terms. If that is a constant, a group of blocks shares the last levels.
  Func ordered_sum(const Func& terms, const std::vector<Func>& per_vector, const Expr& width,
                   int group_size, int run_length);

  // For spread(). Each of `runs` runs is written as whole vectors. The first of each go last, and
  // overwrite the excess of the run before. That needs room for a vector beyond `space_.width`.
  Func spread_by_stores(const Func& per_run, const Expr& first_column, const Expr& width,
                        const Expr& runs) const {
    const int lanes = std::min(choices_.float_lanes, 8);  // Wider ones would always span two lines.
    const Expr vectors = ceil_div(width, lanes);
    const RDom r(0, lanes, 0, runs, 0, vectors);
    Expr start = r.y * width + (vectors - 1 - r.z) * lanes;
    if (!Halide::Internal::is_const_zero(first_column)) {
      start = clamp(start - first_column % width, 0, space_.width);
    }
    Func per_column("per_column");
    per_column(i, b, y, z) = Halide::Tuple(std::vector(per_run.outputs(), Halide::undef<float>()));
    per_column(start + r.x, b, y, z) = per_run(first_column / width + r.y, b, y, z);
    per_column.update().allow_race_conditions().vectorize(r.x).never_partition(r.y, r.z);
    if (Halide::Internal::is_const(runs)) per_column.update().unroll(r.y);
    return per_column;
  }

  // Vectors first, and across the lanes only once.
  Func row_maximum(const Func& values) {
    const RDom along(0, space_.width / lanes_);
    Func by_lane("row_lanes");
    by_lane(i, b, y, z) = Halide::cast(values.type(), 0);
    by_lane(i, b, y, z) = max(by_lane(i, b, y, z), values(along * lanes_ + i, b, y, z));
    row_reader_ = by_lane.name();
    Func result = across_lanes(by_lane);
    by_lane.compute_at(result, b).vectorize(i).update().reorder(i, along).vectorize(i);
    if (Halide::Internal::is_const(space_.width)) {
      by_lane.update().unroll(along);
    } else {
      by_lane.update().never_partition(along);
    }
    return result;
  }

  Func across_lanes(const Func& by_lane) const {
    const RDom across(0, lanes_);
    Func reduced("reduced");
    reduced(i, b, y, z) = Halide::cast(by_lane.type(), 0);
    reduced(i, b, y, z) = max(reduced(i, b, y, z), by_lane(across, b, y, z));
    Func result("largest");
    result(i, b, y, z) = reduced(i, b, y, z);
    reduced.compute_at(result, i).update().atomic().vectorize(across);
    return result;
  }

  Space space_;
  Source source_;
  Expr row_width_;
  int row_room_;
  int output_bits_;
  CpuChoices choices_;
  std::shared_ptr<Knobs> knobs_;
  int lanes_;
  int cache_level_;
  CpuLowering lowering_;
  std::string row_reader_;  // The stage in which row_maximum() reads its values.
  Func produced_;
  Func row_total_;

 private:
  std::vector<int> level_widths(int run, int together);

  int ahead(const std::string& knob) const {
    return knobs_->get(knob, choices_.stream_ahead, {0, 512, 2048, 8192});
  }
};

std::unique_ptr<Schedule> map_schedule(const ScheduleRequest& request, const CpuChoices& choices);
std::unique_ptr<Schedule> column_map_schedule(const ScheduleRequest& request,
                                              const CpuChoices& choices);
std::unique_ptr<Schedule> row_schedule(const ScheduleRequest& request, const CpuChoices& choices);
std::unique_ptr<Schedule> segment_map_schedule(const ScheduleRequest& request,
                                               const CpuChoices& choices);
std::unique_ptr<Schedule> segment_maximum_schedule(const ScheduleRequest& request,
                                                   const CpuChoices& choices);
std::unique_ptr<Schedule> short_rows_schedule(const ScheduleRequest& request,
                                              const CpuChoices& choices);
std::unique_ptr<Schedule> tile_schedule(const ScheduleRequest& request, const CpuChoices& choices);

inline std::unique_ptr<Schedule> schedule_for(const ScheduleRequest& request,
                                              const CpuChoices& choices) {
  if (request.segment_width > 0) {
    return request.pattern == Pattern::kMap ? segment_map_schedule(request, choices)
                                            : segment_maximum_schedule(request, choices);
  }
  switch (request.pattern) {
    case Pattern::kMap:
      return map_schedule(request, choices);
    case Pattern::kColumnMap:
      return column_map_schedule(request, choices);
    case Pattern::kRowMaximum:
    case Pattern::kRowNorm:
    case Pattern::kRowSum:
      return row_schedule(request, choices);
    case Pattern::kShortRows:
      return short_rows_schedule(request, choices);
    case Pattern::kTile:
      return tile_schedule(request, choices);
  }
  return nullptr;
}

}  // namespace hq::gen::cpu
