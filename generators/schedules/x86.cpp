// The schedule for SSE2, AVX2 and AVX-512.
#include "schedules/cpu/schedule.h"

namespace hq::gen {

std::unique_ptr<Schedule> x86_schedule(const ScheduleRequest& request) {
  const int float_lanes = request.target.natural_vector_size<float>();
  const cpu::CpuChoices choices{
      // Most of a codec works in 16 bits, of which AVX-512 holds 32.
      .lanes = request.target.has_feature(Halide::Target::AVX2) ? 32 : 16,
      .float_lanes = float_lanes,
      .group = 8,
      .narrow_group = std::max(float_lanes, 8),
      .square = 16,
      // The hardware's own prefetching stops at every page.
      .stream_ahead = 2048,
  };
  return cpu::schedule_for(request, choices);
}

}  // namespace hq::gen
