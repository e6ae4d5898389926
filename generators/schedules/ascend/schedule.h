// Linked only into the generator for Ascend.
#pragma once

#include <memory>

#include "schedules/schedule.h"

namespace hq::gen {

std::unique_ptr<Schedule> ascend_schedule(const ScheduleRequest& request);

}  // namespace hq::gen
