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
        team_width_(segment_width_ > 0 ? segment_width_ : size_class_.max_width) {
    // Kernels with one scale for a block share their knobs with the tile schedule's.
    const bool has_segments = segment_width_ > 0;
    run_ = size_class_.aligned ? knob(has_segments ? "run" : "lanes", 16, {8, 16, 32}) : 8;
    const bool is_light = size_class_.aligned && input_bytes_ == 2 && source_ == Source::kLoad;
    steps_ = knob("steps", is_light && has_segments ? 2 : 1, {1, 2, 4});
    threads_ = size_class_.max_width / run_;
    rows_ = (has_segments ? threads_knob(128) : threads_for_tile()) / threads_;
    registers_ = source_ == Source::kLoad ? 48 : 56;
    early_addresses_ = true;
    drops_guards_ = true;
    keeps_words_ = true;
  }

  int columns_per_maximum() const override { return std::min(run_, team_width_); }

  Func stage(const Func& input) override { return run_in_registers_ = input; }

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    const int columns = columns_per_maximum();
    const Expr own =
        largest_of_neighbours(columns, [&](int n) { return bits(i * columns + n, b, y, z); });
    Func largest("largest");
    largest(i, b, y, z) = cast(own.type(), team_maximum(cast<int>(own), team_width_ / columns));
    return largest_.emplace_back(largest);
  }

  void apply(const Stages& stages) override {
    const int maxima = run_ / columns_per_maximum();
    const Func first = in_vectors(in_threads(stages.elements[0], run_), lane, run_);
    for (const Scoped& output : stages.statistics) {
      in_threads(output.func, maxima).unroll(lane).compute_with(first, thread);
    }
    const auto per_thread = [&](const Func& func, int width) {
      Func each = with_extents(func, width, 1, steps_).compute_at(first, thread);
      return each.store_in(MemoryType::Register).unroll(y);
    };
    in_vectors(per_thread(run_in_registers_, run_), i, run_);
    for (const Func& func : largest_) per_thread(func, maxima).unroll(i);
    for (const Scoped& shared : stages.shared) per_thread(shared.func, maxima).unroll(i);
  }

 private:
  int threads_for_tile() const {
    const int bytes = knob("tile_bytes", 2048 * input_bytes_, {2048, 4096, 8192, 16384});
    return std::clamp(bytes / (run_ * steps_ * input_bytes_), 32, kMaxThreads);
  }

  // A thread has `width` columns of an output in each of `steps_` neighbouring rows.
  Func in_threads(Func output, int width) {
    by_rows(output, threads_ * width, rows_ * steps_, rows_ * steps_);
    output.split(i, thread, lane, width, kWhole).split(member, member, step, steps_, kWhole);
    output.reorder(lane, step, thread, member).unroll(step);
    return output.gpu_threads(thread, member).gpu_blocks(b, down, z).never_partition_all();
  }

  int team_width_;
  int run_;
  int steps_;
  int threads_;  // For a block.
  int rows_;     // Of threads.
  Func run_in_registers_;
};

}  // namespace

std::unique_ptr<Schedule> team_schedule(const ScheduleRequest& request) {
  return std::make_unique<TeamSchedule>(request);
}

}  // namespace hq::gen::cuda
