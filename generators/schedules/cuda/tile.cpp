#include "schedules/cuda/schedule.h"
#include "schedules/cuda/sectors.h"

namespace hq::gen::cuda {
namespace {

// The tile is read once, into shared memory, where each stage can take it in its own order. If rows
// stand alone, it may have any number of them.
class TileSchedule : public CudaSchedule {
 public:
  explicit TileSchedule(const ScheduleRequest& request)
      : CudaSchedule(request),
        is_square_(request.pattern == Pattern::kTile),
        width_(size_class_.max_width),
        codes_per_store_(request.output_bits == 4 && input_bytes_ == 2 ? 16 : 8) {}

  Func stage(const Func& input) override {
    const int bytes = input.type().bytes();
    word_lanes_ = 16 / bytes;
    early_addresses_ = is_square_;
    // Small blocks keep each other waiting least, and spread a small tensor over the GPU.
    rows_ = is_square_ ? kTileSide
                       : knob("tile_bytes", 4096, {4096, 8192, 16384, 32768}) / (width_ * bytes);
    const int steps = is_square_
                          ? knob("steps", width_ < kTileSide && bytes == 2 ? 4 : 8, {4, 8, 16})
                          : knob("steps", size_class_.aligned ? 2 : 4, {2, 4, 8});
    threads_ = std::min(rows_ * width_ / (steps * lanes_for(word_lanes_)), kMaxThreads);
    Func tile("tile");
    tile(i, b, y, z) = input(i, b, y, z);
    // One word of padding puts neighbouring rows in different banks.
    tile.bound_storage(i, width_ + word_lanes_);
    along_rows(tile, y, lanes_for(word_lanes_));
    return tile_ = in_shared_memory(tile, width_, rows_);
  }

  Func largest_magnitude(const Func& bits, Scope scope) override {
    if (scope == Scope::kRow) return row_maximum(bits);
    // A thread takes a word's columns over a run of rows.
    const int runs = threads_ / (width_ / word_lanes_);
    const int run_rows = rows_ / runs;
    Func by_run("by_run");
    const Func copy = in_registers(bits, by_run, thread);
    if (scope == Scope::kTile) {
      by_run(i, b, y, z) = largest_of_neighbours(run_rows * word_lanes_, [&](int n) {
        return copy(i * word_lanes_ + n % word_lanes_, b, y * run_rows + n / word_lanes_, z);
      });
    } else if (bits.type().bits() == 16) {
      const Expr halves = largest_of_pairs(run_rows, [&](int n, int half) {
        return copy(i / 2 * 2 + half, b, y * run_rows + n, z);
      });
      by_run(i, b, y, z) = Halide::cast<int16_t>(halves >> Halide::cast<uint32_t>(i % 2 * 16));
    } else {
      by_run(i, b, y, z) =
          maximum_of(run_rows, [&](int n) { return magnitude(copy(i, b, y * run_rows + n, z)); });
    }
    if (scope == Scope::kColumn) by_run.split(i, i, lane, word_lanes_, kWhole).vectorize(lane);
    over_threads(
        in_shared_memory(by_run, scope == Scope::kColumn ? width_ : width_ / word_lanes_, runs));

    Func columns("columns");
    columns(i, b, y, z) = maximum_of(runs, [&](int n) { return by_run(i, b, y * runs + n, z); });
    if (scope == Scope::kColumn) return largest_.emplace_back(columns);
    over_threads(in_shared_memory(columns, width_ / word_lanes_, 1));
    Func result("largest");
    result(i, b, y, z) =
        maximum_of(width_ / word_lanes_, [&](int n) { return columns(n, b, y, z); });
    return largest_.emplace_back(result);
  }

  void apply(const Stages& stages) override {
    joins_choices_ = !stages.transposed.empty();
    if (joins_choices_ && threads_ <= kThreads) registers_ = 72;
    std::vector<Func> outputs;
    outputs.reserve(stages.elements.size() + stages.transposed.size() + stages.statistics.size());
    for (const Func& output : stages.elements) {
      outputs.push_back(
          along_rows(by_rows(output, width_, rows_, rows_), member, lanes_knob(codes_per_store_)));
    }
    for (const auto& [output, source] : stages.transposed) {
      by_rows(output, width_, rows_, rows_);
      outputs.push_back(size_class_.aligned ? down_columns(output, source)
                                            : down_ragged_columns(output, source));
    }
    for (const Scoped& output : stages.statistics) {
      const int width = output.scope == Scope::kColumn ? width_ : 1;
      const int rows = output.scope == Scope::kRow ? rows_ : 1;
      outputs.push_back(
          over_threads(by_rows(output.func, width, rows, rows_), member, width * rows));
    }
    for (size_t n = 0; n < stages.shared.size(); n++) {
      const Scoped& shared = stages.shared[n];
      const int rows = shared.scope == Scope::kRow ? rows_ : 1;
      over_threads(in_shared_memory(shared.func, shared.scope == Scope::kColumn ? width_ : 1, rows),
                   y, rows);
      compute_largest_once(n, shared.func, rows > threads_ ? step : thread);
    }
    launch(outputs);
  }

 private:
  // One thread for each (i, row), in several steps if there are more of them than threads.
  Func over_threads(Func func, const Var& row = y, int count = 1) const {
    func.reorder(i, row, b).fuse(i, row, thread);
    if (count > threads_) {
      func.split(thread, step, thread, threads_, kWhole).reorder(step, thread).unroll(step);
    }
    return func.gpu_threads(thread);
  }

  Func along_rows(Func func, const Var& row, int lanes) const {
    func.split(i, i, lane, lanes, kWhole)
        .split(row, step, row, threads_ / (width_ / lanes), kWhole);
    func.reorder(lane, step, i, row, b).vectorize(lane).unroll(step);
    return over_threads(func, row);
  }

  // A thread transposes 4 rows of one word. A warp takes 32 columns, whose rows of codes are an odd
  // number of words apart, so neither its reads nor its writes collide in the banks.
  void transpose_into_shared_memory(Func codes) {
    shared_.push_back(with_extents(codes, width_, 1, rows_));
    codes.reorder_storage(y, i, b).bound_storage(y, rows_ + 4);
    codes.split(y, y, lane, 4, kWhole).split(y, y, member, word_lanes_, kWhole);
    codes.split(i, i, step, word_lanes_, kWhole).split(i, i, vector, 32 / word_lanes_, kWhole);
    codes.split(y, iteration, y, threads_ / (width_ / word_lanes_) / word_lanes_, kWhole);
    codes.reorder(lane, step, iteration, vector, member, i, y).vectorize(lane).unroll(step);
    codes.fuse(vector, member, thread).fuse(thread, i, thread).fuse(thread, y, thread);
    codes.gpu_threads(thread);
    tile_.in(codes).compute_at(codes, iteration).vectorize(i).unroll(y);
  }

  Func down_ragged_columns(Func output, const Func& source) {
    transpose_into_shared_memory(source);
    const SharedSectors sectors(output);
    block_prefetch_ = sectors.prefetch();
    sectors.rotate_rows();
    output.split(member, step, member, kSectorBytes, kWhole);
    output.split(i, lane, i, kSectorBytes, kWhole);
    output.split(i, iteration, i, threads_ / kSectorBytes, kWhole)
        .reorder(step, lane, iteration, member, i);
    return output.unroll(step).unroll(lane).fuse(member, i, thread).gpu_threads(thread);
  }

  Func down_columns(Func output, const Func& source) {
    // A thread transposes 8 rows of one word. Four neighbours fill a 32-byte sector: more would
    // collide in the banks of shared memory.
    output.split(member, member, lane, 8, kWhole).split(member, member, vector, 4, kWhole);
    output.split(i, i, step, word_lanes_, kWhole).reorder(lane, step, vector, i, member);
    output.vectorize(lane)
        .unroll(step)
        .fuse(vector, i, i)
        .fuse(i, member, thread)
        .gpu_threads(thread);
    tile_.in(source).compute_at(output, thread).vectorize(i).unroll(y);
    return output;
  }

  // A thread takes a part of a row, or several short rows.
  Func row_maximum(const Func& bits) {
    const int parts = std::max(threads_ / rows_, 1);
    const int part_width = width_ / parts;
    Func by_part("by_part");
    const Func copy = in_registers(bits, by_part, threads_ < rows_ ? step : thread);
    by_part(i, b, y, z) =
        largest_of_neighbours(part_width, [&](int n) { return copy(i * part_width + n, b, y, z); });
    by_part.reorder(y, i, b).reorder_storage(y, i, b).fuse(y, i, thread);
    if (threads_ < rows_)
      by_part.split(thread, step, thread, threads_, kWhole).reorder(step, thread);
    in_shared_memory(by_part, parts, rows_).gpu_threads(thread);
    Func result("largest");
    result(i, b, y, z) = maximum_of(parts, [&](int n) { return by_part(n, b, y, z); });
    return largest_.emplace_back(result);
  }

  bool is_square_;
  int width_;
  int codes_per_store_;  // Eight bytes, if a thread has that many values.
  int rows_ = 0;
  int threads_ = 0;
  int word_lanes_ = 0;
  Func tile_;
};

}  // namespace

std::unique_ptr<Schedule> tile_schedule(const ScheduleRequest& request) {
  return std::make_unique<TileSchedule>(request);
}

}  // namespace hq::gen::cuda
