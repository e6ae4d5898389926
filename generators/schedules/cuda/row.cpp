#include "numerics/sum.h"
#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {
namespace {

// Several threads share a block, and meet in shared memory. They take it vector by vector in turn,
// so that neighbouring threads touch neighbouring memory. Encoding finds the values in the cache.
class RowSchedule : public CudaSchedule {
 public:
  explicit RowSchedule(const ScheduleRequest& request)
      : CudaSchedule(request), is_short_(size_class_.max_width > 0), lanes_(lanes_for(kChunk)) {
    shape_threads(is_short_ ? 1 : 2);
  }

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    const int steps = chunks_ * kChunk / lanes_;
    const RDom r(0, steps, 0, turns_);
    const Expr zero = Halide::cast(Halide::Int(bits.type().bits()), 0);
    Func running("running");
    const Func copy = in_registers(bits, running, Var(r.x.name()));
    const Expr start = ((r.y * steps + r.x) * threads_ + i) * lanes_;
    running(i, b, y, z) = zero;
    running(i, b, y, z) =
        max(running(i, b, y, z),
            largest_of_neighbours(lanes_, [&](int n) { return copy(start + n, b, y, z); }));
    Func(copy).compute_at(running, r.x);
    running.update().unroll(r.x);

    Func by_thread("by_thread");
    by_thread(i, b, y, z) = running(i, b, y, z);
    running.compute_at(spread(by_thread), thread);
    in_shared_memory(by_thread, threads_, rows_);

    const RDom round(0, threads_ / kFanIn);
    Func gathering("gathering");
    gathering(i, b, y, z) = zero;
    gathering(i, b, y, z) = max(gathering(i, b, y, z), by_thread(round * kFanIn + i, b, y, z));
    Func gathered("gathered");
    gathered(i, b, y, z) = gathering(i, b, y, z);
    gathering.compute_at(spread(in_shared_memory(gathered, kFanIn, rows_)), thread);
    Func result("largest");
    result(i, b, y, z) = maximum_of(kFanIn, [&](int n) { return gathered(n, b, y, z); });
    return largest_.emplace_back(result);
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
      output.split(i, i, lane, lanes_, kWhole).split(i, step, i, threads_, kWhole);
      output.reorder(lane, step, i).vectorize(lane);
      if (is_short_ && lanes_ < kChunk) output.unroll(step);
      outputs.push_back(spread(output, member));
    }
    for (const Scoped& output : stages.statistics) {
      outputs.push_back(spread(by_rows(output.func, 1, rows_, rows_), member));
    }
    for (size_t n = 0; n < stages.shared.size(); n++) {
      compute_largest_once(n, spread(in_shared_memory(stages.shared[n].func, 1, rows_)), thread);
    }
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

}  // namespace

std::unique_ptr<Schedule> row_schedule(const ScheduleRequest& request) {
  return std::make_unique<RowSchedule>(request);
}

}  // namespace hq::gen::cuda
