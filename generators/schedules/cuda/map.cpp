#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {
namespace {

// A thread takes four vectors, from one block if that is wide enough: they then share its
// parameters. The shape of the thread block follows that of the tensor, so that few threads are
// idle.
class MapSchedule : public CudaSchedule {
 public:
  using CudaSchedule::CudaSchedule;

  Func produce(const Func& values) override { return produced_ = values; }

  void apply(const Stages& stages) override {
    // Decoding is bound by its stores, and gains nothing from shared parameters.
    const bool decodes = input_bytes_ == 1 && size_class_.aligned;
    // A producer's branches would keep the loads of several steps apart.
    const int usual_steps = source_ != Source::kLoad               ? 1
                            : size_class_.max_width > 0 || decodes ? 2
                                                                   : 4;
    const int steps = knob("steps", usual_steps, {1, 2, 4});
    const int iterations = knob("turns", decodes && size_class_.max_width == 0 ? 2 : 1, {1, 2, 4});
    Func first = stages.elements[0];
    const int lanes = lanes_for(stages);
    const Expr threads = ceil_div(segment_width_ > 0 ? kTileSide : space_.width, lanes * steps);
    const Expr groups = ceil_div(space_.blocks, iterations);
    const int most_threads = threads_knob(kThreads);
    const Expr groups_per_block =
        ceil_div(groups, ceil_div(groups, max(most_threads / threads, 1)));
    const Expr rows = clamp(min(most_threads / (threads * groups_per_block), space_.rows), 1, 64);
    rows_per_block_ = rows;

    cover(first, {threads * lanes * steps, round_up(groups, groups_per_block) * iterations,
                  round_up(space_.rows, rows), space_.batch});
    first.split(i, i, lane, lanes, kWhole).split(i, step, thread, threads, kWhole);
    first.split(step, vector, step, steps, kWhole).split(b, b, iteration, iterations, kWhole);
    first.split(b, across, thread_y, groups_per_block, kWhole).split(y, down, member, rows, kWhole);
    first.reorder(lane, step, iteration, vector, thread, thread_y, member, across, down);
    first.vectorize(lane).unroll(step).unroll(iteration);
    first.gpu_threads(thread, thread_y, member).gpu_blocks(across, down, z);
    for (Func parameters : stages.parameters) {
      parameters.bound_extent(i, 1).compute_at(first, segment_width_ > 0 ? step : iteration);
    }
    if (produced_.defined()) {
      produced_.compute_at(first, step).store_in(MemoryType::Register).vectorize(i);
      keeps_words_ = true;
      registers_ = 40;
    }
  }

 private:
  Func produced_;
};

// A thread works out the parameters of a few columns, and takes them down a few rows.
class ColumnMapSchedule : public CudaSchedule {
 public:
  using CudaSchedule::CudaSchedule;

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    const int lanes = lanes_for(stages);
    const int steps =
        knob("steps", lanes > 4 ? 8 / static_cast<int>(stages.streamed.size()) : 4, {2, 4, 8});
    const int iterations = knob("turns", lanes > 4 ? 32 / steps : 2, {1, 2, 4, 8});
    if (lanes > 4) registers_ = 128;  // Each column has four parameters.
    early_addresses_ = true;
    const Expr vectors = ceil_div(space_.width, lanes);
    const Expr runs =
        clamp(threads_knob(kThreads) / vectors, 1, ceil_div(space_.rows, steps * iterations));

    cover(first, {vectors * lanes, space_.blocks, round_up(space_.rows, runs * steps * iterations),
                  space_.batch});
    first.split(i, thread, lane, lanes, kWhole).split(y, y, step, steps, kWhole);
    first.split(y, y, iteration, iterations, kWhole).split(y, down, member, runs, kWhole);
    first.reorder(lane, step, iteration, thread, member, b, down).vectorize(lane).unroll(step);
    first.gpu_threads(thread, member).gpu_blocks(b, down, z);
    for (Func parameters : stages.parameters) parameters.compute_at(first, thread).unroll(i);
  }
};

}  // namespace

std::unique_ptr<Schedule> map_schedule(const ScheduleRequest& request) {
  return std::make_unique<MapSchedule>(request);
}

std::unique_ptr<Schedule> column_map_schedule(const ScheduleRequest& request) {
  return std::make_unique<ColumnMapSchedule>(request);
}

}  // namespace hq::gen::cuda
