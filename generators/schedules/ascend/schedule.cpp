// Schedules for Ascend's vector cores. Parallel loops are shared among the cores, the innermost
// loops are tile instructions, and a stage that is not inlined lives in the unified buffer.
#include "schedules/ascend/schedule.h"

#include <array>

#include "lowering/ascend/backend.h"
#include "lowering/common/markers.h"
#include "numerics/sum.h"

namespace hq::gen {
namespace {

using Halide::RDom;
using Halide::RVar;
using Halide::Var;

constexpr auto kWhole = Halide::TailStrategy::RoundUp;

// 16 KiB of f32. The longest encoder then fits beside a staged block of 128x128.
constexpr int kTileElements = 4096;
// Rows of any length are taken 8 at a time, the fewest whose scales fill an aligned 32 bytes.
constexpr int kFewestRows = 8;
// The rows that share the parameters of a column map.
constexpr int kColumnMapRows = 128;
// A level of a reduction joins this many neighbours. They fill whole blocks in lanes of any width,
// and so one transposition can part them.
constexpr int kNeighbours = 16;

const Var row(ascend::kRowLoop), column(ascend::kColumnLoop);
const Var chunk("chunk"), strip("strip"), band("band");

Halide::Stage as_one_tile(Halide::Stage stage) { return stage.rename(i, column).rename(y, row); }

// A task, which one core runs from start to end, is a band of rows of one block, or of all blocks
// if the rows are summed. It is taken in strips of a tile's rows, and those in chunks of its
// columns.
class AscendSchedule : public Schedule {
 public:
  Expr rows_per_task() const override { return band_rows_; }

 protected:
  AscendSchedule(const ScheduleRequest& request, int band_rows)
      : space_(request.space),
        row_width_(request.source == Source::kRow ? request.row_width : Expr()),
        segment_width_(request.segment_width),
        is_narrow_(request.size_class.max_width > 0),
        columns_(request.size_class.max_width) {
    // A gradient has the most tiles at once, and those of f32 are the largest.
    const bool is_crowded = request.pattern == Pattern::kRowSum && request.input_bytes == 4;
    const int elements = request.knobs->get("tile_elements", kTileElements / (is_crowded ? 2 : 1),
                                            {2048, 4096, 8192});
    if (!is_narrow_) columns_ = elements / request.knobs->get("tile_rows", kFewestRows, {8, 16});
    rows_ = elements / columns_;
    band_rows_ = std::max(band_rows, rows_);
    space_.width = is_narrow_ ? columns_ : round_up(space_.width, columns_);
    space_.rows = round_up(space_.rows, band_rows_);
    // Or Halide would test each stage of a serial loop over blocks for being needed.
    if (row_width_.defined()) space_.blocks = max(space_.blocks, 1);
  }

  // `height` is what a band comes to in the output's own rows.
  Func as_tasks(Func output, const Expr& width, int height) {
    cover(output, {width, space_.blocks, space_.rows / band_rows_ * height, space_.batch});
    output.split(y, band, y, height, kWhole).reorder(i, y, b, band);
    if (!row_width_.defined()) output.parallel(b);
    output.parallel(band).parallel(z);
    if (first_.defined()) return output.compute_with(first_, b);
    return first_ = output;
  }

  Func in_tiles(Func func) const {
    func.split(i, chunk, column, columns_, kWhole).split(y, strip, row, rows_, kWhole);
    return func.reorder(column, row, chunk, strip);
  }

  Func per_task(const Func& func, int width, int height) {
    return per_task_.emplace_back(with_extents(func, width, 1, height));
  }

  // A line of statistics is short enough to be one tile.
  int width_of(Scope scope) const {
    if (segment_width_ > 0) return columns_ / segment_width_;
    return scope == Scope::kColumn ? columns_ : 1;
  }
  int height_of(Scope scope) const { return scope == Scope::kRow ? band_rows_ : 1; }

  Space space_;
  Expr row_width_;  // If the rows are summed.
  int segment_width_;
  bool is_narrow_;  // A block is one chunk.
  int columns_;
  int rows_;
  int band_rows_;
  Func first_;
  std::vector<Func> per_task_;
};

// Maps, row maxima, row sums and tiles differ only in what a task works out before its elements.
class BlockSchedule : public AscendSchedule {
 public:
  explicit BlockSchedule(const ScheduleRequest& request)
      : AscendSchedule(request, request.pattern == Pattern::kTile ? kTileSide : 0) {}

  // A long row is read again instead.
  Func stage(const Func& input) override {
    return is_narrow_ ? in_tiles(per_task(input, columns_, band_rows_)) : input;
  }

  Func produce(const Func& values) override {
    return is_narrow_ ? stage(values) : per_chunk_ = as_one_tile_of(values, columns_);
  }

  bool keeps_blocks() const override { return is_narrow_; }

  Func largest_magnitude(const Func& bits, Scope scope) override {
    Func magnitudes("magnitudes");
    magnitudes(i, b, y, z) = magnitude(bits(i, b, y, z));
    if (segment_width_ > 0) return by_segments(magnitudes);
    if (scope == Scope::kRow) {
      return along_rows(is_narrow_ ? magnitudes : over_chunks(magnitudes), band_rows_);
    }
    const Func by_column = down_columns(magnitudes);
    return scope == Scope::kColumn ? by_column : along_rows(by_column, 1);
  }

  int columns_per_maximum() const override { return segment_width_; }

  Func sum(const Func& terms, const std::vector<Func>& /*per_vector*/, int run_length) override {
    const RunningTotal sum = sum_by_chunks(terms, space_.width, run_length);
    per_task_.push_back(sum.running);
    return sum.total;
  }

  Func row_sum(const Func& terms) override {
    const RunningTotal sum = sum_by_chunks(terms, row_width_, kLongRunLength);
    per_band_.push_back(sum.running);
    return sum.total;
  }

  void apply(const Stages& stages) override {
    for (const Func& output : stages.elements) in_tiles(as_tasks(output, space_.width, band_rows_));
    for (const Transposed& transposed : stages.transposed) {
      in_tiles(as_tasks(transposed.output, space_.width, band_rows_));
    }
    for (const auto& [scope, output] : stages.statistics) {
      Func func = as_tasks(output, width_of(scope), height_of(scope));
      if (segment_width_ == 0) {
        as_one_tile(func);
      } else {
        // Only the rows of swizzled scales are evenly spaced, so these go a column at a time.
        func.reorder(y, i).unroll(i).rename(y, row);
      }
    }
    for (const Func& func : stages.parameters)
      as_one_tile(per_task(func, width_of(Scope::kRow), band_rows_));
    for (const auto& [scope, func] : stages.shared) {
      as_one_tile(per_task(func, width_of(scope), height_of(scope)));
    }
    for (const Func& func : stages.per_row) per_band_.push_back(as_one_tile_of(func, 1));
    for (Func func : per_band_) func.compute_at(first_, band);
    for (Func func : per_task_) func.compute_at(first_, b);
    if (per_chunk_.defined()) per_chunk_.compute_at(first_, chunk);
  }

 private:
  Func as_one_tile_of(const Func& func, int width) const {
    as_one_tile(with_extents(func, width, 1, rows_));
    return func;
  }

  RunningTotal sum_by_chunks(const Func& terms, const Expr& width, int run_length) const {
    std::vector<Func> levels{terms};
    for (const int neighbours : {kNeighbours, kRunLength / kNeighbours}) {
      Func level("level");
      level(i, b, y, z) = sum_of_neighbours(levels.back(), neighbours);
      levels.push_back(level);
    }
    const RDom chunks(0, ceil_div(width, columns_));
    RunningTotal sum =
        running_total({levels.back(), kRunLength, chunks, columns_ / kRunLength}, run_length);
    as_one_tile(as_one_tile_of(sum.running, 1).update().reorder(i, y, chunks.x));
    const std::array widths{columns_, columns_ / kNeighbours, columns_ / kRunLength};
    for (size_t level = 0; level < levels.size(); level++) {
      as_one_tile_of(levels[level], widths.at(level)).compute_at(sum.running, chunks.x);
    }
    return sum;
  }

  static Func maximum(const std::string& name, const Expr& candidate) {
    Func largest(name);
    largest(i, b, y, z) = Halide::cast(candidate.type(), 0);
    largest(i, b, y, z) = max(largest(i, b, y, z), candidate);
    return largest;
  }

  Func by_segments(Func last) {
    as_one_tile(per_task(last, columns_, band_rows_));
    for (int covered = 1; covered < segment_width_;) {
      const int neighbours = std::min(kNeighbours, segment_width_ / covered);
      Expr largest = last(neighbours * i, b, y, z);
      for (int n = 1; n < neighbours; n++)
        largest = max(largest, last(neighbours * i + n, b, y, z));
      covered *= neighbours;
      last = defined_as("level", largest);
      as_one_tile(per_task(last, columns_ / covered, band_rows_));
    }
    return last;
  }

  // Lane by lane, so that a long row is reduced across the lanes only once.
  Func over_chunks(const Func& values) {
    const RDom chunks(0, space_.width / columns_);
    Func largest = maximum("by_lane", values(chunks * columns_ + i, b, y, z));
    as_one_tile(per_task(largest, columns_, rows_));
    as_one_tile(largest.update().reorder(i, y, chunks.x));
    return largest;
  }

  // The chips are quick only with floats. A float holds 16 bits exactly. The bits of 32 are read as
  // one, in two parts that are never subnormal or NaN.
  Func along_rows(const Func& magnitudes, int height) {
    const RDom along(0, columns_);
    const auto largest_of = [&](const Expr& candidate) {
      Func largest = maximum("by_row", candidate);
      as_one_tile(per_task(largest, 1, height));
      largest.update().rename(along.x, RVar(ascend::kColumnLoop));
      largest.update().split(y, strip, row, std::min(height, rows_), kWhole);
      return largest(i, b, y, z);
    };
    const Expr bits = magnitudes(along, b, y, z);
    if (bits.type().bits() == 16) {
      const Expr largest = largest_of(cast<float>(bits));
      return defined_as("largest", convert(TileConversion::kF32ToInt16, largest));
    }
    constexpr int kMiddle = 1 << 30;
    const Expr low = largest_of(from_bits(min(bits, kMiddle) + kMiddle / 2));
    const Expr high = largest_of(from_bits(max(bits, kMiddle) - kMiddle / 2));
    return defined_as("largest", reinterpret<int32_t>(to_bits(low) + to_bits(high) - u32(kMiddle)));
  }

  Func down_columns(const Func& values) {
    const RDom down(0, rows_, 0, band_rows_ / rows_);
    Func largest = maximum("by_column", values(i, b, y * band_rows_ + down.y * rows_ + down.x, z));
    as_one_tile(per_task(largest, columns_, 1));
    largest.update().reorder(i, down.x, down.y).rename(i, column);
    largest.update().rename(down.x, RVar(ascend::kRowLoop));
    return largest;
  }

  std::vector<Func> per_band_;
  Func per_chunk_;
};

// The parameters of a chunk's columns are worked out once, for all the strips of a band.
class ColumnMapSchedule : public AscendSchedule {
 public:
  explicit ColumnMapSchedule(const ScheduleRequest& request)
      : AscendSchedule(request, kColumnMapRows) {}

  void apply(const Stages& stages) override {
    in_tiles(as_tasks(stages.elements[0], space_.width, band_rows_));
    first_.reorder(strip, chunk).parallel(chunk);
    for (const Func& func : stages.parameters) {
      as_one_tile(with_extents(func, columns_, 1, 1).compute_at(first_, chunk));
    }
  }
};

}  // namespace

std::unique_ptr<Schedule> ascend_schedule(const ScheduleRequest& request) {
  if (request.pattern == Pattern::kColumnMap) return std::make_unique<ColumnMapSchedule>(request);
  return std::make_unique<BlockSchedule>(request);
}

}  // namespace hq::gen
