#include "schedules/cuda/schedule.h"

namespace hq::gen {

std::unique_ptr<Schedule> cuda_schedule(const ScheduleRequest& request) {
  switch (request.pattern) {
    case Pattern::kMap:
      return cuda::map_schedule(request);
    case Pattern::kColumnMap:
      return cuda::column_map_schedule(request);
    case Pattern::kRowMaximum:
      if (request.segment_width > 0) return cuda::team_schedule(request);
      // A tile of short rows gives each thread enough elements to pay for its addresses and
      // barriers.
      return request.size_class.max_width > 0 ? cuda::tile_schedule(request)
                                              : cuda::row_maximum_schedule(request);
    case Pattern::kRowSum:
      return cuda::row_sum_schedule(request);
    case Pattern::kTile:
      return cuda::tile_schedule(request);
  }
  return nullptr;
}

}  // namespace hq::gen
