#include <vector>

#include "schedules/cpu/schedule.h"

namespace hq::gen::cpu {
namespace {

constexpr int kRows = kShortRowsPerBlock;

// Only the maxima see the rows one by one. Their factors are then spread over the columns, and the
// codes take whole vectors wherever the rows end.
class ShortRowsSchedule : public CpuSchedule {
 public:
  ShortRowsSchedule(const ScheduleRequest& request, const CpuChoices& choices)
      : CpuSchedule(request, choices), columns_(request.short_row_width) {}

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    const int lanes = 32 / bits.type().bytes();
    const Halide::Type type = Halide::Int(bits.type().bits());
    const auto magnitudes_of = [&](const Expr& step) {
      const Expr column = step * lanes + i % lanes;
      return reinterpret(type, bits(i / lanes * columns_ + column, b, y, z)) &
             select(column < columns_, type.max(), Halide::cast(type, 0));
    };
    const RDom along(1, ceil_div(columns_, lanes) - 1);
    Func by_lane("row_lanes");
    by_lane(i, b, y, z) = magnitudes_of(0);
    by_lane(i, b, y, z) = max(by_lane(i, b, y, z), magnitudes_of(along));
    by_lane.split(i, member, lane, lanes, kWhole).vectorize(lane).never_partition(member);
    by_lane.update().split(i, member, lane, lanes, kWhole);
    by_lane.update().reorder(lane, member, along).vectorize(lane).never_partition(along);

    levels_ = {with_extents(by_lane, kRows * lanes, 1, 1)};
    for (int half = lanes / 2; half >= 1; half /= 2) {
      const Func level = with_extents(folded(levels_.back(), half), kRows * half, 1, 1);
      levels_.push_back(by_segments(level, i, kRows * half, half));
    }
    return levels_.back();
  }

  Func spread(const Func& per_run, const Expr& first_column, const Expr& width) override {
    return spread_by_stores(per_run, first_column, width, kRows);
  }

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    cover(first, space_);
    first.split(i, vector, lane, lanes_, kWhole).vectorize(lane).never_partition(vector);
    prefetch_inputs(stages, max(space_.width, input_ahead()));
    prefetch_output(first, output_ahead());

    Func scales = stages.statistics[0].func;
    cover(scales, {kRows, space_.blocks, space_.rows, space_.batch});
    scales.never_partition(i).compute_with(first, b);
    for (Func level : levels_) level.compute_at(first, b);
    with_extents(stages.shared[0].func, kRows, 1, 1).compute_at(first, b).vectorize(i);
    // As Stack, Halide would take more than 16 KiB from the heap.
    Func factors = with_extents(stages.gathered, space_.width, 1, 1).compute_at(first, b);
    factors.bound_storage(i, kRows * kTileSide).store_in(MemoryType::Register);
  }

 private:
  Expr columns_;
  std::vector<Func> levels_;
};

}  // namespace

std::unique_ptr<Schedule> short_rows_schedule(const ScheduleRequest& request,
                                              const CpuChoices& choices) {
  return std::make_unique<ShortRowsSchedule>(request, choices);
}

}  // namespace hq::gen::cpu
