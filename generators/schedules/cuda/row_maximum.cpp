#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {
namespace {

// Several threads share a long row, and meet in shared memory. They take it vector by vector in
// turn, so that neighbouring threads touch neighbouring memory. Encoding finds the values in the
// cache, which holds the rows of all running blocks only if those are few and large.
class RowMaximumSchedule : public CudaSchedule {
 public:
  explicit RowMaximumSchedule(const ScheduleRequest& request)
      : CudaSchedule(request),
        lanes_(lanes_for(16 / input_bytes_)),
        steps_(knob("steps", std::max(32 / lanes_, 1), {2, 4, 8})),
        threads_(clamp(round_up(ceil_div(space_.width, steps_ * lanes_), kFanIn), kFanIn,
                       knob("row_threads", 1024, {512, 1024}))),
        rows_(max(threads_knob(kThreads) / threads_, 1)) {}

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    const RDom r(0, steps_, 0, ceil_div(space_.width, threads_ * steps_ * lanes_));
    const Expr zero = Halide::cast(Halide::Int(bits.type().bits()), 0);
    Func running("running");
    const Func copy = in_registers(bits, running, Var(r.x.name()));
    const Expr start = ((r.y * steps_ + r.x) * threads_ + i) * lanes_;
    running(i, b, y, z) = zero;
    running(i, b, y, z) =
        max(running(i, b, y, z),
            largest_of_neighbours(lanes_, [&](int n) { return copy(start + n, b, y, z); }));
    Func(copy).compute_at(running, r.x);
    running.update().unroll(r.x);

    Func by_thread("by_thread");
    by_thread(i, b, y, z) = running(i, b, y, z);
    running.compute_at(over_threads(by_thread), thread);
    in_shared_memory(by_thread, threads_, rows_);

    const RDom round(0, threads_ / kFanIn);
    Func gathering("gathering");
    gathering(i, b, y, z) = zero;
    gathering(i, b, y, z) = max(gathering(i, b, y, z), by_thread(round * kFanIn + i, b, y, z));
    Func gathered("gathered");
    gathered(i, b, y, z) = gathering(i, b, y, z);
    gathering.compute_at(over_threads(in_shared_memory(gathered, kFanIn, rows_)), thread);
    Func result("largest");
    result(i, b, y, z) = maximum_of(kFanIn, [&](int n) { return gathered(n, b, y, z); });
    return largest_.emplace_back(result);
  }

  void apply(const Stages& stages) override {
    std::vector<Func> outputs;
    for (const Func& func : stages.elements) {
      // The values come from the cache, so one vector at a time will do, and saves registers.
      Func output = by_rows(func, space_.width, rows_, rows_);
      output.split(i, i, lane, lanes_knob(16), kWhole).split(i, step, i, threads_, kWhole);
      outputs.push_back(over_threads(output.reorder(lane, step, i).vectorize(lane), member));
    }
    for (const Scoped& output : stages.statistics) {
      outputs.push_back(over_threads(by_rows(output.func, 1, rows_, rows_), member));
    }
    for (size_t n = 0; n < stages.shared.size(); n++) {
      compute_largest_once(n, over_threads(in_shared_memory(stages.shared[n].func, 1, rows_)),
                           thread);
    }
    most_registers_ = 64;
    if (!stages.elements.empty() && size_class_.aligned)
      prefetch_rows(stages.streamed[0], space_.width);
    launch(outputs);
  }

 private:
  static constexpr int kFanIn = 16;

  static Func over_threads(Func func, const Var& row = y) {
    return func.reorder(i, row, b).rename(i, thread).gpu_threads(thread, row);
  }

  int lanes_;
  int steps_;  // Vectors that a thread has in flight.
  Expr threads_;
  Expr rows_;
};

}  // namespace

std::unique_ptr<Schedule> row_maximum_schedule(const ScheduleRequest& request) {
  return std::make_unique<RowMaximumSchedule>(request);
}

}  // namespace hq::gen::cuda
