#include <bit>

#include "numerics/sum.h"
#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {
namespace {

// The threads of a row take it vector by vector in turn, and put the total of each vector in shared
// memory. The rest of the tree is an eighth of the work, and is left to few threads. Elements that
// depend on the sum find their inputs in the cache.
class RowSumSchedule : public CudaSchedule {
 public:
  explicit RowSumSchedule(const ScheduleRequest& request)
      : CudaSchedule(request),
        is_short_(size_class_.max_width > 0),
        lanes_(lanes_for(16 / input_bytes_)) {}

  Func sum(const Func& terms, const std::vector<Func>& per_vector, int run_length) override {
    // Terms that take several steps to work out need the registers.
    shape_threads(!per_vector.empty(), run_length);
    by_vector_(i, b, y, z) = sum_of_neighbours(terms, lanes_);
    with_extents(by_vector_, threads_ * steps_, 1, rows_);
    over_threads(in_teams(by_vector_, steps_, false).unroll(step));
    Func(terms).compute_at(by_vector_, step).store_in(MemoryType::Register).vectorize(i);
    for (Func func : per_vector) func.compute_at(by_vector_, step).vectorize(i);
    return is_short_ ? short_total() : long_total(run_length);
  }

  void apply(const Stages& stages) override {
    std::vector<Func> outputs;
    for (const Func& func : stages.elements) {
      // The inputs come from the cache, so few vectors at a time will do, and that saves registers.
      Func output = by_rows(func, space_.width, rows_, rows_);
      const int lanes = std::min(lanes_knob(16), steps_ * lanes_);
      output.split(i, i, lane, lanes, kWhole).vectorize(lane);
      in_teams(output, steps_ * lanes_ / lanes, true);
      outputs.push_back(over_threads(output, member));
    }
    for (Func parameters : stages.parameters) {
      if (!outputs.empty()) {
        // One warp works them out for all.
        by_row(in_shared_memory(parameters, 1, rows_));
        parameters.in().compute_at(outputs[0], thread);
      } else {
        parameters.compute_at(by_vector_, thread);
      }
    }
    for (const Scoped& output : stages.statistics) {
      outputs.push_back(by_row(by_rows(output.func, 1, rows_, rows_), member));
    }
    for (Scoped shared : stages.shared) {
      by_row(in_shared_memory(shared.func, 1, rows_));
      if (!outputs.empty()) shared.func.in().compute_at(outputs[0], thread);
    }
    if (!stages.elements.empty()) prefetch_rows(stages.streamed[0], space_.width);
    launch(outputs);
  }

 private:
  // Each step of the running total goes through shared memory, so it takes several runs.
  static constexpr int kRunsPerStep = 8;

  void shape_threads(bool heavy, int run_length) {
    const int steps = knob("steps", heavy ? 4 : 8, {2, 4, 8});
    early_addresses_ = heavy;
    if (is_short_) {
      // Two threads fill a 32-byte sector.
      const int vectors = size_class_.max_width / lanes_;
      steps_ = std::min(steps, vectors / 2);
      threads_ = team_ = vectors / steps_;
      rows_ = threads_knob(heavy ? 128 : kThreads) / team_;
      if (steps_ <= 2) registers_ = 48;
      return;
    }
    steps_ = steps;
    registers_ = heavy ? 80 : 72;
    team_ = kRunsPerStep * kRunLength / (steps * lanes_);
    int most_threads = knob("row_threads", heavy ? 128 : kMaxThreads, {128, 256, 512});
    // An iteration is then one node of a long run's tree.
    if (run_length > kRunLength) {
      const int power_of_two = static_cast<int>(std::bit_floor<unsigned>(most_threads));
      most_threads = std::clamp(power_of_two, team_, run_length / (steps * lanes_));
    }
    longest_iteration_ = most_threads * steps * lanes_;
    threads_ = clamp(round_up(ceil_div(space_.width, steps * lanes_), team_), team_, most_threads);
    // Small blocks keep each other waiting least, but should be whole warps.
    rows_ =
        max(threads_knob(128) / threads_, select(threads_ % 32 != 0 && threads_ <= kThreads, 2, 1));
  }

  // A team of threads takes neighbouring vectors, `steps` times over. Its size is a constant, and
  // so are the distances between a thread's addresses.
  Func in_teams(Func func, int steps, bool iterates) const {
    func.split(i, i, vector, team_, kWhole).split(i, i, step, steps, kWhole);
    func.reorder(step, vector, i);
    if (iterates)
      func.split(i, iteration, i, threads_ / team_, kWhole).reorder(iteration, vector, i);
    return func.fuse(vector, i, i);
  }

  // Compensation changes nothing for two runs.
  Func short_total() {
    const int vectors = size_class_.max_width / lanes_;
    // One word of padding puts neighbouring rows in different banks.
    in_shared_memory(by_vector_, vectors, rows_).bound_storage(i, vectors + 4);
    Func by_run("by_run");
    by_run(i, b, y, z) = sum_of_neighbours(by_vector_, vectors);
    Func total("total");
    total(i, b, y, z) = total_of_one(by_run);
    return total;
  }

  // The vectors' totals, in registers. Neighbouring threads take the words of their runs in
  // different orders, so as not to collide in the banks. That only swaps the operands of some
  // additions.
  Func out_of_step(const Func& by_run) const {
    const int words = kRunLength / lanes_ / 4;
    const Expr run = i / (4 * words);
    const Expr word = ((i / 4 % words) ^ (run * words / 8)) % words;
    Func copy("registers");
    copy(i, b, y, z) = by_vector_((run * words + word) * 4 + i % 4, b, y, z);
    copy.compute_at(by_run, thread).store_in(MemoryType::Register);
    return copy.split(i, i, lane, 4, kWhole).vectorize(lane).unroll(i);
  }

  Func long_total(int run_length) {
    const Expr iteration_width = threads_ * steps_ * lanes_;
    Func by_run("by_run");
    by_run(i, b, y, z) = sum_of_neighbours(out_of_step(by_run), kRunLength / lanes_);
    over_threads(with_extents(by_run, iteration_width / kRunLength, 1, rows_));

    const Expr groups = iteration_width / kRunLength / kRunsPerStep;
    const Expr iterations = ceil_div(space_.width, iteration_width);
    std::vector<Func> levels{by_vector_, by_run};
    Nodes nodes{by_run, kRunLength, RDom(0, groups, 0, iterations), kRunsPerStep};
    if (run_length > kRunLength) {
      // Its tree has no chain, so a further level takes the place of the steps.
      const int most_groups = longest_iteration_ / kRunLength / kRunsPerStep;
      Func by_group("by_group");
      by_group(i, b, y, z) = sum_of_neighbours(by_run, kRunsPerStep);
      levels.push_back(over_threads(with_extents(by_group, groups, 1, rows_)));
      const Expr group = i % most_groups;
      const Expr place = i / most_groups * groups + min(group, groups - 1);
      nodes = {defined_as("filled", select(group < groups, by_group(place, b, y, z), 0.F)),
               kRunLength * kRunsPerStep, RDom(0, 1, 0, iterations), most_groups};
    }
    const RDom& runs = nodes.steps;
    auto [running, total] = running_total(nodes, run_length);
    by_row(in_shared_memory(running, 1, rows_));
    running.update().reorder(runs.x, y, i, runs.y, b).gpu_threads(y, i).never_partition_all();
    // Shared memory comes out of the cache, which has to keep the rows. So these are not padded.
    for (Func func : levels) {
      func.compute_at(running, runs.y).store_in(MemoryType::GPUShared).align_storage(i, 4);
    }
    return total;
  }

  // One thread for each (i, row). A flat index is cheap to take apart only if the sizes are
  // constants.
  Func over_threads(Func func, const Var& row = y) const {
    if (is_short_) return func.reorder(i, row, b).fuse(i, row, thread).gpu_threads(thread);
    return func.reorder(i, row, b).rename(i, thread).gpu_threads(thread, row);
  }

  // One thread for each row, and all of them in as few warps as can be.
  Func by_row(Func func, const Var& row = y) const {
    return is_short_ ? over_threads(func, row) : func.reorder(row, i, b).gpu_threads(row, i);
  }

  bool is_short_;
  int lanes_;
  int steps_ = 0;  // Vectors that a thread takes in one iteration.
  int team_ = 0;
  int longest_iteration_ = 0;
  Expr threads_;
  Expr rows_;
  Func by_vector_{"by_vector"};
};

}  // namespace

std::unique_ptr<Schedule> row_sum_schedule(const ScheduleRequest& request) {
  return std::make_unique<RowSumSchedule>(request);
}

}  // namespace hq::gen::cuda
