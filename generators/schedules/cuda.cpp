// Schedules for CUDA. Each is one launch over a grid of (blocks, rows, batch).
//
// A thread block is as large as its widest stage in each thread dimension, so all stages of a
// kernel use the same dimensions in the same order.
#include <algorithm>

#include "numerics/sum.h"
#include "schedules/schedule.h"

namespace hq::gen {
namespace {

using Halide::MemoryType;
using Halide::RDom;
using Halide::Var;

constexpr auto kWhole = Halide::TailStrategy::RoundUp;
constexpr int kThreads = 256;

const Var lane("lane"), vector("vector"), step("step"), turn("turn"), thread("thread");
const Var member("member"), across("across"), down("down"), thread_y("thread_y");

// The maximum of f(0) to f(count - 1), written out.
template <typename Term>
Expr maximum_of(int count, Term term) {
  Expr result = term(0);
  for (int n = 1; n < count; n++) result = max(result, term(n));
  return result;
}

// A copy in registers, filled by vectors, for a stage that goes through it element by element.
Func in_registers(const Func& source, const Func& user, const Var& level) {
  Func copy("registers");
  copy(i, b, y, z) = source(i, b, y, z);
  copy.compute_at(user, level).store_in(MemoryType::Register);
  copy.vectorize(i).unroll(y);
  return copy;
}

class CudaSchedule : public Schedule {
 public:
  explicit CudaSchedule(const ScheduleRequest& request)
      : space_(request.space), size_class_(request.size_class) {}

 protected:
  // Unaligned tensors are still mostly aligned to four elements.
  int lanes_for(int widest) const { return size_class_.aligned ? widest : 4; }

  // One word of the widest tensor.
  int lanes_for(const Stages& stages) const {
    int bytes = stages.elements[0].type().bytes();
    for (const Halide::ImageParam& input : stages.streamed) {
      bytes = std::max(bytes, input.type().bytes());
    }
    return lanes_for(16 / bytes);
  }

  // Puts all outputs in the first one's launch. Each has the loops (b, down, z) outermost.
  Func launch(const std::vector<Func>& outputs) const {
    for (Func output : outputs) {
      output.gpu_blocks(b, down, z).never_partition_all();
      if (!output.function().same_as(outputs[0].function())) output.compute_with(outputs[0], b);
    }
    for (Func func : shared_) func.compute_at(outputs[0], b).store_in(MemoryType::GPUShared);
    return outputs[0];
  }

  // Halide puts these end to end, so each has to be a whole number of 16-byte words.
  Func in_shared_memory(const Func& func, const Expr& width, const Expr& rows) {
    return shared_.emplace_back(with_extents(func, width, 1, rows).align_storage(y, 8));
  }

  Func by_rows(Func output, const Expr& width, const Expr& rows, const Expr& rows_a_block) const {
    cover(output, {width, space_.blocks, ceil_div(space_.rows, rows_a_block) * rows, space_.batch});
    return output.split(y, down, member, rows, kWhole).reorder(i, member, b, down);
  }

  Space space_;
  SizeClass size_class_;
  std::vector<Func> shared_;
};

// A thread takes one vector from each of several neighbouring blocks. The shape of the thread block
// follows that of the tensor, so that few threads are idle.
class MapSchedule : public CudaSchedule {
 public:
  using CudaSchedule::CudaSchedule;

  void apply(const Stages& stages) override {
    constexpr int kSteps = 4;
    Func first = stages.elements[0];
    const int lanes = lanes_for(stages);
    const Expr vectors = ceil_div(space_.width, lanes);
    const Expr groups = ceil_div(space_.blocks, kSteps);
    const Expr groups_a_block = ceil_div(groups, ceil_div(groups, max(kThreads / vectors, 1)));
    const Expr rows = clamp(min(kThreads / (vectors * groups_a_block), space_.rows), 1, 64);

    cover(first, {vectors * lanes, round_up(groups, groups_a_block) * kSteps,
                  round_up(space_.rows, rows), space_.batch});
    first.split(i, thread, lane, lanes, kWhole).split(b, b, step, kSteps, kWhole);
    first.split(b, across, thread_y, groups_a_block, kWhole).split(y, down, member, rows, kWhole);
    first.reorder(lane, step, thread, thread_y, member, across, down).vectorize(lane).unroll(step);
    first.gpu_threads(thread, thread_y, member).gpu_blocks(across, down, z);
  }
};

// A thread works out the parameters of a few columns, and takes them down a few rows.
class ColumnMapSchedule : public CudaSchedule {
 public:
  using CudaSchedule::CudaSchedule;

  void apply(const Stages& stages) override {
    constexpr int kSteps = 4;
    constexpr int kTurns = 2;
    Func first = stages.elements[0];
    const int lanes = lanes_for(stages);
    const Expr vectors = ceil_div(space_.width, lanes);
    const Expr runs = clamp(kThreads / vectors, 1, ceil_div(space_.rows, kSteps * kTurns));

    cover(first, {vectors * lanes, space_.blocks, round_up(space_.rows, runs * kSteps * kTurns),
                  space_.batch});
    first.split(i, thread, lane, lanes, kWhole).split(y, y, step, kSteps, kWhole);
    first.split(y, y, turn, kTurns, kWhole).split(y, down, member, runs, kWhole);
    first.reorder(lane, step, turn, thread, member, b, down).vectorize(lane).unroll(step);
    first.gpu_threads(thread, member).gpu_blocks(b, down, z);
    for (Func parameters : stages.parameters) parameters.compute_at(first, thread).unroll(i);
  }
};

// Several threads share a block, and meet in shared memory. They take it vector by vector in turn,
// so that neighbouring threads touch neighbouring memory. Encoding finds the values in the cache.
class RowSchedule : public CudaSchedule {
 public:
  explicit RowSchedule(const ScheduleRequest& request)
      : CudaSchedule(request), is_short_(size_class_.max_width > 0), lanes_(lanes_for(kChunk)) {
    shape_threads(is_short_ ? 1 : 2);
  }

  Func maximum(const Func& values, Scope /*scope*/) override {
    const int steps = chunks_ * kChunk / lanes_;
    const RDom r(0, steps, 0, turns_);
    Func running("running");
    const Func copy = in_registers(values, running, Var(r.x.name()));
    const Expr start = ((r.y * steps + r.x) * threads_ + i) * lanes_;
    running(i, b, y, z) = Halide::cast(values.type(), 0);
    running(i, b, y, z) = max(running(i, b, y, z),
                              maximum_of(lanes_, [&](int n) { return copy(start + n, b, y, z); }));
    Func(copy).compute_at(running, r.x);
    running.update().unroll(r.x);

    Func by_thread("by_thread");
    by_thread(i, b, y, z) = running(i, b, y, z);
    running.compute_at(spread(by_thread), thread);
    Func last = in_shared_memory(by_thread, threads_, rows_);

    if (!is_short_) {
      const RDom round(0, threads_ / kFanIn);
      Func gathering("gathering");
      gathering(i, b, y, z) = Halide::cast(values.type(), 0);
      gathering(i, b, y, z) = max(gathering(i, b, y, z), by_thread(round * kFanIn + i, b, y, z));
      Func gathered("gathered");
      gathered(i, b, y, z) = gathering(i, b, y, z);
      gathering.compute_at(spread(gathered), thread);
      last = in_shared_memory(gathered, kFanIn, rows_);
    }
    Func result("largest");
    const int count = is_short_ ? size_class_.max_width / kChunk : kFanIn;
    result(i, b, y, z) = maximum_of(count, [&](int n) { return last(n, b, y, z); });
    return result;
  }

  // A thread adds a chunk of neighbouring terms, whatever the width of its vectors.
  Func sum(const Func& terms, const std::vector<Func>& per_vector) override {
    // Terms that take several steps to work out need the registers.
    if (!per_vector.empty()) shape_threads(1);
    Func by_thread("by_thread");
    by_thread(i, b, y, z) = sum_of_neighbours(terms, kChunk);
    Func(terms)
        .store_in(MemoryType::Register)
        .split(i, vector, lane, lanes_, kWhole)
        .vectorize(lane);
    if (lanes_ < kChunk) Func(terms).unroll(vector);
    for (Func func : per_vector) func.compute_at(terms, vector).vectorize(i);

    Func total("total");
    Func by_run("by_run");
    if (is_short_) {
      // Compensation changes nothing for two runs.
      by_run(i, b, y, z) = sum_of_neighbours(by_thread, size_class_.max_width / kChunk);
      total(i, b, y, z) = total_of_one(by_run);
      Func(terms).compute_at(spread(in_shared_memory(by_thread, threads_, rows_)), thread);
      return total;
    }

    const Expr runs_a_turn = threads_ * chunks_ * kChunk / kRunLength;
    by_run(i, b, y, z) = sum_of_neighbours(by_thread, kRunLength / kChunk);
    // Each step of the running total goes through shared memory, so it takes several runs.
    constexpr int kRunsAStep = 4;
    const RDom runs(0, runs_a_turn / kRunsAStep, 0, turns_);
    Func running = running_total(by_run, runs, kRunsAStep);
    total(i, b, y, z) = finished_total(running, terms.outputs());

    spread(in_shared_memory(running, 1, rows_));
    running.update().reorder(runs.x, i, y, runs.y, b).gpu_threads(i, y).never_partition_all();
    with_extents(by_thread, chunks_ * threads_, 1, rows_).split(i, step, i, threads_, kWhole);
    by_thread.split(step, turn, step, chunks_, kWhole).reorder(step, turn, i);
    if (chunks_ > 1) by_thread.unroll(step);
    Func(terms).compute_at(by_thread, step);
    for (const Func& func : {by_thread, with_extents(by_run, runs_a_turn, 1, rows_)}) {
      spread(func).compute_at(running, runs.y).store_in(MemoryType::GPUShared).align_storage(y, 8);
    }
    return total;
  }

  void apply(const Stages& stages) override {
    std::vector<Func> outputs;
    for (const Func& func : stages.elements) {
      Func output =
          by_rows(func, is_short_ ? Expr(size_class_.max_width) : space_.width, rows_, rows_);
      // The values come from the cache, so one vector at a time will do, and saves registers.
      const int lanes = is_short_ ? lanes_ : lanes_for(8);
      output.split(i, i, lane, lanes, kWhole).split(i, step, i, threads_, kWhole);
      output.reorder(lane, step, i).vectorize(lane);
      if (is_short_ && lanes < kChunk) output.unroll(step);
      outputs.push_back(spread(output, member));
    }
    for (const Scoped& output : stages.statistics) {
      outputs.push_back(spread(by_rows(output.func, 1, rows_, rows_), member));
    }
    for (const Scoped& shared : stages.shared) spread(in_shared_memory(shared.func, 1, rows_));
    launch(outputs);
  }

 private:
  static constexpr int kFanIn = 16;
  static constexpr int kChunk = 16;

  // In each turn, each thread of a row takes `chunks` times 16 elements.
  void shape_threads(int chunks) {
    chunks_ = chunks;
    const int elements = chunks * kChunk;
    const int multiple = 2 * kFanIn / chunks;
    threads_ = is_short_
                   ? size_class_.max_width / elements
                   : clamp(round_up(ceil_div(space_.width, elements), multiple), multiple, 512);
    turns_ = is_short_ ? 1 : ceil_div(space_.width, threads_ * elements);
    rows_ = Halide::Internal::simplify(max(kThreads / threads_, 1));
  }

  // One thread for each (i, row). A flat index packs the work of narrow stages into few warps, but
  // is cheap to take apart only if the sizes are constants.
  Func spread(Func func, const Var& row = y) const {
    if (is_short_) return func.reorder(i, row, b).fuse(i, row, thread).gpu_threads(thread);
    return func.reorder(i, row, b).rename(i, thread).gpu_threads(thread, row);
  }

  bool is_short_;
  int lanes_;
  int chunks_ = 0;
  Expr threads_;
  Expr turns_;
  Expr rows_;
};

// The tile is read once, into shared memory, where each stage can take it in its own order.
class TileSchedule : public CudaSchedule {
 public:
  explicit TileSchedule(const ScheduleRequest& request)
      : CudaSchedule(request), width_(size_class_.max_width), threads_(2 * width_) {}

  Func stage(const Func& input) override {
    word_lanes_ = 16 / input.type().bytes();
    Func tile("tile");
    tile(i, b, y, z) = input(i, b, y, z);
    // One word of padding puts neighbouring rows in different banks.
    tile.bound_storage(i, width_ + word_lanes_);
    along_rows(tile, y, lanes_for(word_lanes_));
    return tile_ = in_shared_memory(tile, width_, kTileSide);
  }

  Func maximum(const Func& values, Scope scope) override {
    if (scope == Scope::kRow) return row_maximum(values);
    // A thread takes a word's columns over a run of rows.
    const int runs = threads_ / (width_ / word_lanes_);
    const int run_rows = kTileSide / runs;
    Func by_run("by_run");
    const Func copy = in_registers(values, by_run, thread);
    if (scope == Scope::kColumn) {
      by_run(i, b, y, z) =
          maximum_of(run_rows, [&](int n) { return copy(i, b, y * run_rows + n, z); });
      by_run.split(i, i, lane, word_lanes_, kWhole).vectorize(lane);
    } else {
      by_run(i, b, y, z) = maximum_of(run_rows * word_lanes_, [&](int n) {
        return copy(i * word_lanes_ + n % word_lanes_, b, y * run_rows + n / word_lanes_, z);
      });
    }
    spread(in_shared_memory(by_run, scope == Scope::kColumn ? width_ : width_ / word_lanes_, runs));

    Func columns("columns");
    columns(i, b, y, z) = maximum_of(runs, [&](int n) { return by_run(i, b, y * runs + n, z); });
    if (scope == Scope::kColumn) return columns;
    spread(in_shared_memory(columns, width_ / word_lanes_, 1));
    Func result("largest");
    result(i, b, y, z) =
        maximum_of(width_ / word_lanes_, [&](int n) { return columns(n, b, y, z); });
    return result;
  }

  void apply(const Stages& stages) override {
    std::vector<Func> outputs;
    for (const Func& output : stages.elements) {
      outputs.push_back(
          along_rows(by_rows(output, width_, kTileSide, kTileSide), member, lanes_for(8)));
    }
    for (const auto& [output, source] : stages.transposed) {
      outputs.push_back(down_columns(by_rows(output, width_, kTileSide, kTileSide), source));
    }
    for (const Scoped& output : stages.statistics) {
      const int width = output.scope == Scope::kColumn ? width_ : 1;
      const int rows = output.scope == Scope::kRow ? kTileSide : 1;
      outputs.push_back(spread(by_rows(output.func, width, rows, kTileSide), member, width * rows));
    }
    for (const Scoped& shared : stages.shared) {
      const int rows = shared.scope == Scope::kRow ? kTileSide : 1;
      spread(in_shared_memory(shared.func, shared.scope == Scope::kColumn ? width_ : 1, rows), y,
             rows);
    }
    launch(outputs);
  }

 private:
  // One thread for each (i, row), in several steps if there are more of them than threads.
  Func spread(Func func, const Var& row = y, int count = 1) const {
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
    return spread(func, row);
  }

  Func down_columns(Func output, const Func& source) {
    if (!size_class_.aligned) {
      // Rows of the output start anywhere, so neighbouring threads write neighbouring bytes.
      output.split(i, i, lane, word_lanes_, kWhole).split(member, step, member, 32, kWhole);
      output.split(i, i, turn, width_ / word_lanes_ / (threads_ / 32), kWhole);
      output.reorder(lane, step, turn, member, i).unroll(lane).unroll(step);
      output.fuse(member, i, thread).gpu_threads(thread);
      tile_.in(source).compute_at(output, step).vectorize(i);
      return output;
    }
    // A thread turns 16 rows of 4 columns. Four neighbours write 64 bytes in a row: more would
    // collide in the banks of shared memory.
    output.split(member, member, lane, 16, kWhole).split(member, member, vector, 4, kWhole);
    output.split(i, i, step, 4, kWhole).reorder(lane, step, vector, i, member);
    output.vectorize(lane)
        .unroll(step)
        .fuse(vector, i, i)
        .fuse(i, member, thread)
        .gpu_threads(thread);
    tile_.in(source).compute_at(output, thread).vectorize(i).unroll(y);
    return output;
  }

  // A thread takes 64 columns of one row.
  Func row_maximum(const Func& values) {
    const int parts = std::max(threads_ / kTileSide, 1);
    const int part_width = width_ / parts;
    Func by_part("by_part");
    const Func copy = in_registers(values, by_part, threads_ < kTileSide ? step : thread);
    by_part(i, b, y, z) =
        maximum_of(part_width, [&](int n) { return copy(i * part_width + n, b, y, z); });
    by_part.reorder(y, i, b).reorder_storage(y, i, b).fuse(y, i, thread);
    if (threads_ < kTileSide)
      by_part.split(thread, step, thread, threads_, kWhole).reorder(step, thread);
    in_shared_memory(by_part, parts, kTileSide).gpu_threads(thread);
    Func result("largest");
    result(i, b, y, z) = maximum_of(parts, [&](int n) { return by_part(n, b, y, z); });
    return result;
  }

  int width_;
  int threads_;
  int word_lanes_ = 0;
  Func tile_;
};

}  // namespace

std::unique_ptr<Schedule> cuda_schedule(const ScheduleRequest& request) {
  switch (request.pattern) {
    case Pattern::kMap:
      return std::make_unique<MapSchedule>(request);
    case Pattern::kColumnMap:
      return std::make_unique<ColumnMapSchedule>(request);
    case Pattern::kRow:
      return std::make_unique<RowSchedule>(request);
    case Pattern::kTile:
      return std::make_unique<TileSchedule>(request);
  }
  return nullptr;
}

}  // namespace hq::gen
