#include "numerics/sum.h"
#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {
namespace {

// The threads along x and y share a row, and each has a run of neighbouring columns. If the size
// class has room for the row, it stays in their registers from its load to its codes. Otherwise
// they go along it once for each reduction, and once more for the codes.
class WholeRowSchedule : public CudaSchedule {
 public:
  explicit WholeRowSchedule(const ScheduleRequest& request)
      : CudaSchedule(request),
        holds_(size_class_.row_room > 0),
        has_blocks_(size_class_.max_width > 0),
        run_(holds_ ? run_for(size_class_.row_room) : 8),
        team_width_(segment_width_ > 0 ? segment_width_ : size_class_.max_width),
        row_width_(has_blocks_ ? request.row_width : space_.width) {
    const Expr runs = ceil_div(has_blocks_ ? space_.blocks * kTileSide : space_.width, run_);
    // As across_row() needs them, and enough for one block.
    threads_ =
        max(select(runs <= 8, 8, runs <= 16, 16, round_up(runs, 32)), size_class_.max_width / run_);
    if (!holds_) threads_ = min(threads_, kMaxThreads);
    rows_ = max(threads_knob(128) / threads_, 1);
    most_registers_ = holds_ ? 64 : 128;
    early_addresses_ = true;
    keeps_words_ = true;
  }

  Func stage(const Func& input) override { return values_ = input; }
  bool keeps_blocks() const override { return holds_ || has_blocks_; }
  int held_columns() const override { return holds_ ? run_ : 0; }
  Func hold(const Func& row) override { return holds_ ? held_.emplace_back(row) : row; }

  int columns_per_maximum() const override {
    return has_blocks_ ? std::min(run_, team_width_) : held_columns();
  }

  Func row_sum(const Func& terms) override {
    Func by_threads("by_threads");
    if (holds_) {
      by_threads(i, b, y, z) = across_row(tree_sum(terms, i * run_, run_)[0]);
      return per_thread_.emplace_back(by_threads);
    }
    // With fewer threads there is only one iteration.
    const Func own = own_run(terms);
    by_threads(i, b, y, z) = across_row(tree_sum(own, i * run_, run_)[0]);
    const RDom along = iterations(row_width_);
    auto [running, total] =
        running_total({by_threads, kMaxThreads * run_, along, 1}, kLongRunLength);
    per_iteration(own, run_, running, along.x);
    by_threads.compute_at(running, along.x);
    per_thread_.push_back(running);
    return total;
  }

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    const int columns = keeps_blocks() ? columns_per_maximum() : run_;
    const auto largest_in = [&](const Func& func, const Expr& run) {
      return cast<int>(
          largest_of_neighbours(columns, [&](int n) { return func(run * columns + n, b, y, z); }));
    };
    Expr own = largest_in(bits, i);
    if (!keeps_blocks()) {
      const Func copy = own_run(bits);
      const RDom along = iterations(space_.width);
      Func running("running");
      running(i, b, y, z) = 0;
      running(i, b, y, z) = max(running(i, b, y, z), largest_in(copy, along));
      per_iteration(copy, run_, running, along.x);
      own = per_thread_.emplace_back(running)(i, b, y, z);
    }
    const int team = team_width_ / columns;
    Func largest("largest");
    largest(i, b, y, z) = cast(Halide::Int(bits.type().bits()),
                               has_blocks_ ? across_team(own, team, team) : across_row(own));
    return largest_.emplace_back(largest);
  }

  void apply(const Stages& stages) override {
    if (size_class_.row_room > kWarpsRow && source_ != Source::kElements)
      prefetch_rows(stages.streamed[0], row_width_);
    // Three blocks then fit on a multiprocessor, for rows of up to 8192.
    const bool is_light = !has_blocks_ && source_ != Source::kElements && input_bytes_ == 2;
    if (holds_ && is_light) registers_ = 40;
    drops_guards_ = !stages.statistics.empty();
    const int maxima = has_blocks_ ? run_ / columns_per_maximum() : 1;
    const Func first = in_vectors(in_threads(stages.elements[0], run_, !holds_), lane, run_);
    const Var& level = has_blocks_ && !holds_ ? iteration : thread;
    for (const Scoped& output : stages.statistics) {
      in_threads(output.func, maxima, level.same_as(iteration))
          .unroll(lane)
          .compute_with(first, level);
    }
    const auto per = [&](const Var& loop, const Func& func, int width) {
      return with_extents(func, width, 1, 1).compute_at(first, loop).store_in(MemoryType::Register);
    };
    in_vectors(per(holds_ ? thread : iteration, values_, run_), i, run_);
    for (const Func& func : held_) in_vectors(per(thread, func, run_), i, run_);
    for (const auto& funcs : {per_thread_, stages.per_row, stages.parameters}) {
      for (const Func& func : funcs) per(thread, func, 1);
    }
    for (const Func& func : largest_) per(level, func, maxima).unroll(i);
    for (const Scoped& shared : stages.shared) per(level, shared.func, maxima).unroll(i);
  }

 private:
  static constexpr int kMostThreads = 1024;
  static constexpr int kWarpsRow = 1024;  // One warp holds it, and waits for no other.

  static int run_for(int room) { return room / (room <= kWarpsRow ? 32 : kMostThreads); }

  RDom iterations(const Expr& width) const { return {0, ceil_div(width, kMaxThreads * run_)}; }

  // The columns of this thread alone, one iteration's after another's.
  Func own_run(const Func& row) const {
    Func own("own");
    const Expr place = Halide::unsafe_promise_clamped(thread_in_row(y), 0, kMaxThreads - 1);
    own(i, b, y, z) = row((i / run_ * kMaxThreads + place) * run_ + i % run_, b, y, z);
    return own;
  }

  void per_iteration(const Func& func, int width, const Func& running,
                     const Halide::RVar& loop) const {
    in_vectors(
        with_extents(func, width, 1, 1).compute_at(running, loop).store_in(MemoryType::Register), i,
        run_);
  }

  // A thread has `width` columns of an output, once or in each iteration.
  Func in_threads(Func output, int width, bool iterates) {
    rows_per_block_ = rows_;
    const Expr rows = round_up(space_.rows, rows_);
    output.split(y, down, member, rows_, kWhole).split(i, i, lane, width, kWhole);
    if (has_blocks_) {
      const int team = kTileSide / run_;
      const Expr blocks = threads_ / team;
      cover(output, {team * width, iterates ? round_up(space_.blocks, blocks) : blocks, rows,
                     space_.batch});
      output.split(b, across, b, iterates ? round_up(space_.blocks, blocks) : blocks, kWhole);
      if (iterates) output.split(b, iteration, b, blocks, kWhole).reorder(lane, iteration, i, b);
      output.rename(i, thread).rename(b, thread_y);
    } else {
      const Expr columns = threads_ * width;
      cover(output, {iterates ? round_up(space_.width, columns) : columns, space_.blocks, rows,
                     space_.batch});
      if (iterates) {
        output.split(i, iteration, thread, threads_, kWhole).reorder(iteration, thread);
      } else {
        output.rename(i, thread);
      }
      output.split(b, across, thread_y, 1);
    }
    output.reorder(thread, thread_y, member, across, down);
    return output.gpu_threads(thread, thread_y, member)
        .gpu_blocks(across, down, z)
        .never_partition_all();
  }

  bool holds_;
  bool has_blocks_;
  int run_;
  int team_width_;
  Expr row_width_;
  Expr threads_;
  Expr rows_;
  Func values_;
  std::vector<Func> held_;
  std::vector<Func> per_thread_;
};

}  // namespace

std::unique_ptr<Schedule> whole_row_schedule(const ScheduleRequest& request) {
  return std::make_unique<WholeRowSchedule>(request);
}

}  // namespace hq::gen::cuda
