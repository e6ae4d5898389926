#include "schedules/cpu/schedule.h"

namespace hq::gen::cpu {
namespace {

class MapSchedule : public CpuSchedule {
 public:
  using CpuSchedule::CpuSchedule;

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    cover(first, space_);
    first.split(i, vector, lane, lanes_, kWhole).vectorize(lane).never_partition(vector);
    compute_per_row(stages);
    produce_by_vectors(stages);
    prefetch_inputs(stages, input_ahead());
    prefetch_output(first, output_ahead());
    if (!produced_.defined()) choose_when_to_divide(stages);
    for (Func parameters : stages.parameters) parameters.compute_at(first, b);
  }
};

// The parameters of a block's columns are worked out once, for all of its rows.
class ColumnMapSchedule : public CpuSchedule {
 public:
  using CpuSchedule::CpuSchedule;

  Func spread(const Func& per_run, const Expr& first_column, const Expr& width) override {
    per_run_ = per_run;
    runs_ = ceil_div(space_.width - 1, width) + 1;
    return spread_by_stores(per_run, first_column, width, runs_);
  }

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    cover(first, space_);
    first.split(i, vector, lane, lanes_, kWhole).reorder(lane, vector, y, z, b);
    first.vectorize(lane).never_partition(vector);
    const int rows_ahead = knobs_->get("rows_ahead", 1, {0, 1, 2});
    // A lone row goes on with its next blocks.
    const auto ahead_in = [&](const Halide::OutputImageParam& tensor) {
      return times(rows_ahead, select(space_.rows > 1, tensor.dim(2).stride(), 2 * space_.width));
    };
    for (const Halide::ImageParam& input : stages.streamed) {
      prefetch(first.name(), input.name(), ahead_in(input));
    }
    prefetch_output(first, ahead_in(first.output_buffer()));
    const int lanes = choices_.float_lanes;
    const auto per_block = [&](const Func& func, const Expr& width) {
      with_extents(func, width, 1, 1)
          .bound_storage(i, static_cast<int>(kCpuGrids.column_map_width) + lanes);
      return Func(func).compute_at(first, b).store_in(MemoryType::Stack);
    };
    per_block(stages.gathered, round_up(runs_, lanes));
    per_block(per_run_, round_up(runs_, lanes)).vectorize(i, lanes, kWhole);
    per_block(stages.parameters[0], space_.width);
  }

 private:
  Func per_run_;
  Expr runs_;
};

}  // namespace

std::unique_ptr<Schedule> map_schedule(const ScheduleRequest& request, const CpuChoices& choices) {
  return std::make_unique<MapSchedule>(request, choices);
}

std::unique_ptr<Schedule> column_map_schedule(const ScheduleRequest& request,
                                              const CpuChoices& choices) {
  return std::make_unique<ColumnMapSchedule>(request, choices);
}

}  // namespace hq::gen::cpu
