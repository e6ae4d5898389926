#include "numerics/sum.h"
#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {
namespace {

// A thread keeps a run of values in registers from their load to their codes. The threads that
// share a scale or a sum are a team of neighbours in a warp, and meet in a shuffle, so there is no
// shared memory and no barrier. The shorter the rows, the more of them a warp takes.
class TeamSchedule : public CudaSchedule {
 public:
  explicit TeamSchedule(const ScheduleRequest& request) : CudaSchedule(request) {
    // Kernels with one scale for a block share their knobs with the tile schedule's.
    const bool has_segments = segment_width_ > 0;
    const bool sums = request.pattern == Pattern::kRowNorm;
    const int widest = size_class_.max_width;
    run_ = size_class_.aligned ? knob(has_segments ? "run" : "lanes", 16, {8, 16, 32}) : 8;
    const bool is_light = size_class_.aligned && input_bytes_ == 2 && source_ == Source::kLoad;
    steps_ = knob("steps", is_light && (has_segments || sums) ? 2 : 1, {1, 2, 4});
    const int team_width = has_segments ? segment_width_ : widest;
    columns_ = std::min(run_, team_width);
    largest_team_ = team_width / columns_;
    team_ = largest_team_;
    threads_ = widest / run_;
    // Blocks of 128 carry most traffic, and a constant saves them a few instructions.
    if (!has_segments && source_ == Source::kLoad && widest != kTileSide) {
      threads_ = team_ = smallest_team();
    }
    rows_ = (has_segments || sums ? threads_knob(128) : threads_for_tile()) / threads_;
    registers_ = sums ? 64 : source_ == Source::kLoad ? 48 : 56;
    early_addresses_ = true;
    keeps_words_ = true;
  }

  int columns_per_maximum() const override { return columns_; }
  int held_columns() const override { return run_; }

  Func stage(const Func& input) override { return run_in_registers_ = input; }

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    const Expr own =
        largest_of_neighbours(columns_, [&](int n) { return bits(i * columns_ + n, b, y, z); });
    return largest_.emplace_back(
        defined_as("largest", cast(own.type(), across_team(cast<int>(own), team_, largest_team_))));
  }

  Func sum(const Func& terms, const std::vector<Func>& /*per_vector*/,
           int /*run_length*/) override {
    const Expr own = tree_sum(terms, i * run_, run_)[0];
    return largest_.emplace_back(defined_as("total", across_team(own, team_, largest_team_) + 0.F));
  }

  void apply(const Stages& stages) override {
    const int maxima = run_ / columns_;
    drops_guards_ = !stages.statistics.empty();
    const Func first = in_vectors(in_threads(stages.elements[0], run_), lane, run_);
    for (const Scoped& output : stages.statistics) {
      in_threads(output.func, maxima).unroll(lane).compute_with(first, thread);
    }
    const auto per_thread = [&](const Func& func, int width) {
      Func each = with_extents(func, width, 1, steps_).compute_at(first, thread);
      return each.store_in(MemoryType::Register).unroll(y);
    };
    in_vectors(per_thread(run_in_registers_, run_), i, run_);
    for (const Func& func : stages.parameters) per_thread(func, 1);
    for (const Func& func : largest_) per_thread(func, maxima).unroll(i);
    for (const Scoped& shared : stages.shared) per_thread(shared.func, maxima).unroll(i);
  }

 private:
  Expr smallest_team() const {
    Expr team = largest_team_;
    for (int half = largest_team_ / 2; half >= 1; half /= 2) {
      team = select(space_.width <= half * run_, half, team);
    }
    return team;
  }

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

  int run_;
  int columns_;  // Of a run, that share a scale.
  int steps_;
  int largest_team_;
  Expr team_;
  Expr threads_;  // For a block.
  Expr rows_;     // Of threads.
  Func run_in_registers_;
};

}  // namespace

std::unique_ptr<Schedule> team_schedule(const ScheduleRequest& request) {
  return std::make_unique<TeamSchedule>(request);
}

}  // namespace hq::gen::cuda
