#include <string>
#include <utility>
#include <vector>

#include "schedules/cpu/schedule.h"

namespace hq::gen::cpu {
namespace {

using Fetches = std::vector<TileLoop::Fetch>;

// The bytes in `count` steps along a dimension that is not dense.
Expr steps(const Halide::OutputImageParam& tensor, int dim, const Expr& count) {
  return Halide::cast<int64_t>(count) * tensor.dim(dim).stride() * tensor.type().bytes();
}

// The rows of a tile are far apart, which defeats the hardware's prefetching. While one tile is
// encoded from the cache, the next one is fetched.
class TileSchedule : public CpuSchedule {
 public:
  TileSchedule(const ScheduleRequest& request, const CpuChoices& choices)
      : CpuSchedule(request, choices),
        width_(request.size_class.max_width),
        line_lanes_(lanes_ >= 32 ? std::max(lanes_, kLineBytes) : lanes_),
        rows_left_(request.value_rows - tile * kTileSide) {
    space_.rows = round_up(space_.rows, kTileSide);
  }

  Func largest_magnitude(const Func& bits, Scope scope) override {
    const Func values = magnitudes(bits);
    if (scope == Scope::kRow) return over_rows(per_tile(row_maximum(values), 1, kTileSide), y);
    const RDom down(0, kTileSide);
    Func by_column("by_column");
    by_column(i, b, y, z) = Halide::cast(values.type(), 0);
    by_column(i, b, y, z) = max(by_column(i, b, y, z), values(i, b, y * kTileSide + down, z));
    Func columns("columns");
    columns(i, b, y, z) = by_column(i, b, y, z);
    per_tile(columns, width_, 1).vectorize(i);
    by_column.compute_at(columns, b).vectorize(i).update().reorder(i, down).never_partition(down);
    by_column.update().split(i, vector, lane, lanes_, kWhole).vectorize(lane).unroll(vector);
    column_loop_ = {by_column.name(), rows_left_, {}, cache_level_};
    return scope == Scope::kColumn ? columns : per_tile(row_maximum(columns), 1, 1);
  }

  bool keeps_codes_to_transpose() const override { return true; }

  // With transposed codes, one loop fetches the input and the next the outputs, so that memory is
  // never idle for long.
  void apply(const Stages& stages) override {
    const int input_ahead = knobs_->get("input_tiles_ahead", 1, {0, 1, 2});
    const Fetches input = later_tile(stages.streamed[0], input_ahead);
    Func first = stages.statistics[0].func;
    if (stages.elements.empty()) {
      column_loop_.fetches = input;
      lowering_.pairs_lanes = false;
    } else {
      first = encode(stages, input);
    }
    lowering_.tile_loops.push_back(column_loop_);

    for (const Scoped& output : stages.statistics) {
      by_tiles(output.func, output.scope == Scope::kColumn ? width_ : 1,
               output.scope == Scope::kRow ? kTileSide : 1);
      if (output.func.name() != first.name()) Func(output.func).compute_with(first, b);
    }
    for (Scoped shared : stages.shared) {
      const bool by_row = shared.scope == Scope::kRow;
      const bool by_column = shared.scope == Scope::kColumn;
      per_tile(shared.func, by_column ? width_ : 1, by_row ? kTileSide : 1);
      if (by_row || by_column) shared.func.vectorize(by_row ? y : i, choices_.float_lanes, kWhole);
    }
    for (Func func : per_tile_) func.compute_at(first, b).store_in(MemoryType::Stack);
  }

 private:
  Func encode(const Stages& stages, Fetches fetches) {
    const int output_ahead = knobs_->get("output_tiles_ahead", 1, {0, 1, 2});
    Func first = by_tiles(stages.elements[0], width_, kTileSide);
    for (const Transposed& transposed : stages.transposed) {
      along_rows(per_tile(transposed.source, width_, kTileSide), y, fetches, lanes_);
      fetches = column_of_this_tile(transposed.output.output_buffer());
      transpose(transposed, first);
    }
    const Fetches codes = later_tile(first.output_buffer(), output_ahead);
    fetches.insert(fetches.end(), codes.begin(), codes.end());
    along_rows(first, member, fetches, line_lanes_);
    stream(first.name(), line_lanes_);
    return first;
  }

  Func per_tile(const Func& func, int width, int rows) {
    return per_tile_.emplace_back(with_extents(func, width, 1, rows));
  }

  Func by_tiles(Func output, int width, int rows) const {
    cover(output, {width, space_.blocks, space_.rows / kTileSide * rows, space_.batch});
    return output.split(y, tile, member, rows, kWhole).reorder(i, member, b, tile);
  }

  // What would be computed for the rows past the tensor's last reaches no output.
  Func over_rows(Func func, const Var& loop, Fetches fetches = {}, int rows_per_iteration = 1) {
    lowering_.tile_loops.push_back(
        {func.name(), ceil_div(rows_left_, rows_per_iteration), std::move(fetches), cache_level_});
    return func.never_partition(loop);
  }

  void along_rows(Func func, const Var& row, Fetches fetches, int lanes) {
    func.split(i, vector, lane, lanes, kWhole).vectorize(lane);
    if (unrolls()) func.unroll(vector);
    over_rows(func, row, std::move(fetches));
  }

  // Codes are computed along the rows, where the values are dense. They are then transposed in
  // squares, as many as fill a register, and written as whole cache lines.
  void transpose(Transposed transposed, const Func& first) {
    auto& [output, source] = transposed;
    lowering_.transposes_bytes = true;
    const int columns_ahead = knobs_->get("columns_ahead", 0, {0, kSquareSide, kTileSide});
    prefetch(output.name(), output.name(),
             times(columns_ahead, output.output_buffer().dim(0).stride()));
    stream(output.name(), line_lanes_);
    by_tiles(output, width_, kTileSide).compute_with(first, b);
    output.split(i, group, i, kSquareSide, kWhole).split(member, vector, lane, line_lanes_, kWhole);
    output.reorder(lane, vector, i, group).vectorize(lane).unroll(vector).never_partition(i);

    const int rows = choices_.float_lanes * static_cast<int>(sizeof(float));
    Func squares = source.in(output);
    Func strip = squares.in(output);
    with_extents(strip, kSquareSide, 1, kTileSide).compute_at(output, group);
    strip.reorder_storage(y, i, b).split(y, vector, lane, rows, kWhole).reorder(lane, i, vector);
    over_rows(strip.vectorize(lane).unroll(i), vector, {}, rows);
    squares.compute_at(strip, vector).reorder_storage(y, i, b).vectorize(i).unroll(y);
  }

  // A row of it. Tiles follow each other across, and then down.
  Fetches later_tile(const Halide::OutputImageParam& tensor, int ahead) const {
    const Expr wraps = b + ahead >= space_.blocks;
    const Expr block = b + ahead - select(wraps, space_.blocks, 0);
    const Expr row = select(wraps, tile + 1, tile) * kTileSide + member;
    const Expr start = steps(tensor, 1, block) + steps(tensor, 2, row) + steps(tensor, 3, z);
    Fetches lines;
    for (int at = 0; ahead > 0 && at < width_ * tensor.type().bytes(); at += kLineBytes) {
      lines.push_back({tensor.name(), start + at});
    }
    return lines;
  }

  // It touches three lines unless it is aligned. The hardware can follow the few streams of a
  // narrow matrix by itself.
  Fetches column_of_this_tile(const Halide::OutputImageParam& codes) const {
    if (width_ < kTileSide || knobs_->get("fetch_transposed", 1, {0, 1}) == 0) return {};
    const Expr start =
        steps(codes, 0, member) + steps(codes, 1, b) + tile * kTileSide + steps(codes, 3, z);
    const std::string& name = codes.name();
    return {{name, start}, {name, start + kLineBytes}, {name, start + (kTileSide - 1)}};
  }

  int width_;
  int line_lanes_;  // For the outputs: a whole line, if the registers allow.
  Expr rows_left_;  // From the top of the present tile.
  std::vector<Func> per_tile_;
  TileLoop column_loop_;
};

}  // namespace

std::unique_ptr<Schedule> tile_schedule(const ScheduleRequest& request, const CpuChoices& choices) {
  return std::make_unique<TileSchedule>(request, choices);
}

}  // namespace hq::gen::cpu
