// The schedule for NEON. Its choices follow from the instruction set, and have not been timed.
#include "schedules/cpu/schedule.h"

namespace hq::gen {

std::unique_ptr<Schedule> arm_schedule(const ScheduleRequest& request) {
  const cpu::CpuChoices choices{
      // Four registers of floats narrow to one of codes, and leave most of the 32 for constants.
      .lanes = 16,
      .float_lanes = 4,
      // One register of scales. A small group also stays in the first-level cache of a small core.
      .group = 4,
      .narrow_group = 8,
      // ARM's prefetchers follow a stream across pages. Only tiles, whose rows lie apart, need
      // help.
      .stream_ahead = 0,
  };
  return cpu::schedule_for(request, choices);
}

}  // namespace hq::gen
