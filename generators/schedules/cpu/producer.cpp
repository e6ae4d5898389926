// Values that an operator produces, in any of the schedules that can follow them.
#include "schedules/cpu/schedule.h"

namespace hq::gen::cpu {

void CpuSchedule::produce_by_vectors(const Stages& stages) {
  if (produced_.defined()) produced_.compute_at(stages.elements[0], vector).vectorize(i);
}

void CpuSchedule::produce_by_groups(const Stages& stages, int group_size) {
  if (!produced_.defined()) return;
  with_extents(produced_, space_.width, group_size, 1).compute_at(stages.elements[0], group);
  produced_.split(i, vector, lane, lanes_, kWhole).vectorize(lane);
  produced_.never_partition(group_size > 1 ? b : vector);
  // As Stack, Halide would take more than 16 KiB from the heap.
  if (row_room_ > 0) produced_.bound_storage(i, row_room_).store_in(MemoryType::Register);
}

void CpuSchedule::prefetch_inputs(const Stages& stages, const Expr& distance) {
  const Func& reader = produced_.defined() ? produced_ : stages.elements[0];
  for (const Halide::ImageParam& input : stages.streamed) {
    // After a row's sum its inputs are in the cache, and the next row is wanted.
    prefetch(reader.name(), input.name(), row_total_.defined() ? input.dim(2).stride() : distance);
  }
}

void CpuSchedule::compute_per_row(const Stages& stages) {
  if (!row_total_.defined()) return;
  with_extents(row_total_, 1, 1, 1).compute_at(stages.elements[0], y);
  for (const Func& func : stages.per_row)
    with_extents(func, 1, 1, 1).compute_at(stages.elements[0], y);
}

}  // namespace hq::gen::cpu
