#include "schedules/cpu/schedule.h"

namespace hq::gen::cpu {
namespace {

// The rows of a tile are far apart, which defeats the hardware's prefetching. While one tile is
// encoded from the cache, the next one is fetched.
class TileSchedule : public CpuSchedule {
 public:
  TileSchedule(const ScheduleRequest& request, const CpuChoices& choices)
      : CpuSchedule(request, choices) {
    space_.rows = round_up(space_.rows, kTileSide);
  }

  Func largest_magnitude(const Func& bits, Scope scope) override {
    const Func values = magnitudes(bits);
    if (scope == Scope::kRow) return per_tile(row_maximum(values), 1, kTileSide).never_partition(y);
    const RDom down(0, kTileSide);
    Func by_column("by_column");
    by_column(i, b, y, z) = Halide::cast(values.type(), 0);
    by_column(i, b, y, z) = max(by_column(i, b, y, z), values(i, b, y * kTileSide + down, z));
    Func columns("columns");
    columns(i, b, y, z) = by_column(i, b, y, z);
    per_tile(columns, space_.width, 1).vectorize(i);
    by_column.compute_at(columns, b).vectorize(i).update().reorder(i, down).never_partition(down);
    by_column.update().split(i, vector, lane, lanes_, kWhole).vectorize(lane).unroll(vector);
    return scope == Scope::kColumn ? columns : per_tile(row_maximum(columns), 1, 1);
  }

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    by_tiles(first, space_.width, kTileSide).split(i, vector, lane, lanes_, kWhole);
    first.vectorize(lane).never_partition(member);
    if (unrolls()) first.unroll(vector);
    prefetch_inputs(stages, knobs_->get("input_tiles_ahead", 1, {0, 1, 2}) * kTileSide);
    prefetch_output(first, knobs_->get("output_tiles_ahead", 1, {0, 1, 2}) * kTileSide);
    for (const Transposed& output : stages.transposed) transpose(output, first);
    for (const Scoped& output : stages.statistics) {
      by_tiles(output.func, output.scope == Scope::kColumn ? space_.width : 1,
               output.scope == Scope::kRow ? kTileSide : 1)
          .compute_with(first, b);
    }

    for (Scoped shared : stages.shared) {
      const bool by_row = shared.scope == Scope::kRow;
      const bool by_column = shared.scope == Scope::kColumn;
      per_tile(shared.func, by_column ? space_.width : 1, by_row ? kTileSide : 1);
      if (by_row || by_column) shared.func.vectorize(by_row ? y : i, choices_.float_lanes, kWhole);
    }
    for (Func func : per_tile_) func.compute_at(first, b).store_in(MemoryType::Stack);
  }

 private:
  Func per_tile(const Func& func, const Expr& width, int rows) {
    return per_tile_.emplace_back(with_extents(func, width, 1, rows));
  }

  Func by_tiles(Func output, const Expr& width, int rows) const {
    cover(output, {width, space_.blocks, space_.rows / kTileSide * rows, space_.batch});
    return output.split(y, tile, member, rows, kWhole).reorder(i, member, b, tile);
  }

  // Codes are computed along the rows, where the values are dense. They are then turned in squares,
  // and written as whole cache lines.
  void transpose(Transposed transposed, const Func& first) {
    const int side = choices_.square;
    auto& [output, source] = transposed;
    per_tile(source, space_.width, kTileSide).split(i, vector, lane, lanes_, kWhole);
    source.reorder(lane, y, vector).vectorize(lane).never_partition(y);
    const int columns_ahead = knobs_->get("columns_ahead", side, {0, side, kTileSide});
    prefetch_output(output, times(columns_ahead, output.output_buffer().dim(0).stride()));
    by_tiles(output, space_.width, kTileSide).compute_with(first, b);
    output.split(i, group, i, side, kWhole).split(member, vector, lane, lanes_, kWhole);
    output.reorder(lane, vector, i, group).vectorize(lane).unroll(vector).never_partition(i);

    Func square = source.in();
    Func strip = square.in();
    with_extents(strip, side, 1, kTileSide).compute_at(output, group).reorder_storage(y, i, b);
    strip.split(y, vector, lane, side, kWhole).reorder(lane, i, vector).vectorize(lane).unroll(i);
    square.compute_at(strip, vector).reorder_storage(y, i, b).vectorize(i).unroll(y);
  }

  std::vector<Func> per_tile_;
};

}  // namespace

std::unique_ptr<Schedule> tile_schedule(const ScheduleRequest& request, const CpuChoices& choices) {
  return std::make_unique<TileSchedule>(request, choices);
}

}  // namespace hq::gen::cpu
