#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {
namespace {

// A thread keeps a run of values in registers from their load to their codes. The threads that
// share a scale are a team of neighbours in a warp, and meet in a shuffle, so there is no shared
// memory and no barrier.
class TeamSchedule : public CudaSchedule {
 public:
  explicit TeamSchedule(const ScheduleRequest& request)
      : CudaSchedule(request),
        run_(size_class_.aligned ? knob("run", 16, {8, 16, 32}) : 8),
        steps_(knob("steps", size_class_.aligned && input_bytes_ == 2 ? 2 : 1, {1, 2, 4})),
        threads_(size_class_.max_width / run_),
        rows_(threads_knob(128) / threads_) {
    registers_ = 48;
    early_addresses_ = true;
    drops_guards_ = true;
  }

  int columns_per_maximum() const override { return std::min(run_, segment_width_); }

  Func stage(const Func& input) override {
    run_in_registers_(i, b, y, z) = input(i, b, y, z);
    return run_in_registers_;
  }

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    const int columns = columns_per_maximum();
    const Expr own =
        largest_of_neighbours(columns, [&](int n) { return bits(i * columns + n, b, y, z); });
    Func largest("largest");
    largest(i, b, y, z) = cast(own.type(), team_maximum(cast<int>(own), segment_width_ / columns));
    return largest_.emplace_back(largest);
  }

  void apply(const Stages& stages) override {
    const int maxima = run_ / columns_per_maximum();
    const Func first = in_vectors(in_threads(stages.elements[0], run_), lane);
    for (const Scoped& output : stages.statistics) {
      in_threads(output.func, maxima).unroll(lane).compute_with(first, thread);
    }
    const auto per_thread = [&](const Func& func, int width) {
      Func each = with_extents(func, width, 1, steps_).compute_at(first, thread);
      return each.store_in(MemoryType::Register).unroll(y);
    };
    in_vectors(per_thread(run_in_registers_, run_), i);
    for (const Func& func : largest_) per_thread(func, maxima).unroll(i);
    for (const Scoped& shared : stages.shared) per_thread(shared.func, maxima).unroll(i);
  }

 private:
  Func in_vectors(Func func, const Var& column) const {
    func.split(column, vector, lane, lanes_for(std::min(run_, 16)), kWhole);
    return func.vectorize(lane).unroll(vector);
  }

  // A thread has `width` columns of an output in each of `steps_` neighbouring rows.
  Func in_threads(Func output, int width) const {
    by_rows(output, threads_ * width, rows_ * steps_, rows_ * steps_);
    output.split(i, thread, lane, width, kWhole).split(member, member, step, steps_, kWhole);
    output.reorder(lane, step, thread, member).unroll(step);
    return output.gpu_threads(thread, member).gpu_blocks(b, down, z).never_partition_all();
  }

  int run_;
  int steps_;
  int threads_;  // For a block.
  int rows_;     // Of threads.
  Func run_in_registers_{"registers"};
};

}  // namespace

std::unique_ptr<Schedule> team_schedule(const ScheduleRequest& request) {
  return std::make_unique<TeamSchedule>(request);
}

}  // namespace hq::gen::cuda
