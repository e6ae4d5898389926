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

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    cover(first, space_);
    first.split(i, vector, lane, lanes_, kWhole).reorder(lane, vector, y, z, b);
    first.vectorize(lane).never_partition(vector);
    const int rows_ahead = knobs_->get("rows_ahead", 1, {0, 1, 2});
    for (const Halide::ImageParam& input : stages.streamed) {
      prefetch(first.name(), input.name(), times(rows_ahead, input.dim(2).stride()));
    }
    prefetch_output(first, times(rows_ahead, first.output_buffer().dim(2).stride()));
    const auto per_block = [&](const Func& func) {
      with_extents(func, space_.width, 1, 1)
          .bound_storage(i, static_cast<int>(kCpuGrids.column_map_width));
      return Func(func).compute_at(first, b).store_in(MemoryType::Stack);
    };
    per_block(stages.gathered);
    for (const Func& parameters : stages.parameters) {
      per_block(parameters).vectorize(i, choices_.float_lanes, kWhole);
    }
  }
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
