#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {
namespace {

// A thread keeps a run of values in registers from their load to their codes. The threads of a
// segment are neighbours in a warp, and meet in a shuffle, so there is no shared memory and no
// barrier.
class SegmentMaximumSchedule : public CudaSchedule {
 public:
  explicit SegmentMaximumSchedule(const ScheduleRequest& request)
      : CudaSchedule(request),
        run_(size_class_.aligned ? knob("run", 16, {8, 16, 32}) : 8),
        steps_(knob("steps", size_class_.aligned ? 2 : 1, {1, 2, 4})) {}

  int columns_per_maximum() const override { return std::min(run_, segment_width_); }

  Func stage(const Func& input) override {
    registers_of_thread_(i, b, y, z) = input(i, b, y, z);
    return registers_of_thread_;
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
    Func first = in_threads(stages.elements[0], run_);
    first.split(lane, vector, lane, lanes_for(std::min(run_, 16)), kWhole);
    first.vectorize(lane).unroll(vector);
    for (const Scoped& output : stages.statistics) {
      in_threads(output.func, maxima).unroll(lane).compute_with(first, step);
    }

    const auto per_thread = [&](const Func& func, int width) {
      return with_extents(func, width, 1, 1).compute_at(first, step).store_in(MemoryType::Register);
    };
    per_thread(registers_of_thread_, run_)
        .split(i, vector, lane, lanes_for(std::min(run_, 16)), kWhole)
        .vectorize(lane)
        .unroll(vector);
    for (const Func& func : largest_) per_thread(func, maxima).unroll(i);
    for (const Scoped& shared : stages.shared) per_thread(shared.func, maxima).unroll(i);
  }

 private:
  // A thread has `width` columns of an output in each of its steps. Neighbouring threads have
  // neighbouring blocks.
  Func in_threads(Func output, int width) const {
    const int threads = kTileSide / run_;
    const Expr groups = ceil_div(space_.blocks, steps_);
    const auto [blocks, rows] = blocks_and_rows(threads, groups);
    cover(output, {threads * width, round_up(groups, blocks) * steps_, round_up(space_.rows, rows),
                   space_.batch});
    output.split(i, thread, lane, width, kWhole).split(b, b, thread_y, blocks, kWhole);
    output.split(b, across, step, steps_, kWhole).split(y, down, member, rows, kWhole);
    output.reorder(lane, step, thread, thread_y, member, across, down).unroll(step);
    return output.gpu_threads(thread, thread_y, member)
        .gpu_blocks(across, down, z)
        .never_partition_all();
  }

  int run_;
  int steps_;
  Func registers_of_thread_{"registers"};
};

}  // namespace

std::unique_ptr<Schedule> segment_maximum_schedule(const ScheduleRequest& request) {
  return std::make_unique<SegmentMaximumSchedule>(request);
}

}  // namespace hq::gen::cuda
