#include "schedules/cuda/schedule.h"

namespace hq::gen {
namespace {

std::unique_ptr<Schedule> for_row_maximum(const ScheduleRequest& request) {
  const int max_width = request.size_class.max_width;
  const bool produces = request.source != Source::kLoad;
  if (max_width == 0) {
    return produces ? cuda::whole_row_schedule(request) : cuda::row_maximum_schedule(request);
  }
  if (produces || request.segment_width > 0) return cuda::team_schedule(request);
  // A tile gives each thread enough elements to pay for int4's packing, or for masks.
  const bool has_more_work =
      request.output_bits == 4 || (!request.size_class.aligned && max_width == kTileSide);
  return has_more_work ? cuda::tile_schedule(request) : cuda::team_schedule(request);
}

}  // namespace

std::unique_ptr<Schedule> cuda_schedule(const ScheduleRequest& request) {
  if (request.source == Source::kRow || request.size_class.row_room > 0) {
    return cuda::whole_row_schedule(request);
  }
  switch (request.pattern) {
    case Pattern::kMap:
      return cuda::map_schedule(request);
    case Pattern::kColumnMap:
      return cuda::column_map_schedule(request);
    case Pattern::kRowMaximum:
      return for_row_maximum(request);
    case Pattern::kRowSum:
      return cuda::row_sum_schedule(request);
    case Pattern::kRowNorm:
      return request.size_class.max_width > 0 ? cuda::team_schedule(request)
                                              : cuda::row_sum_schedule(request);
    case Pattern::kShortRows:
      throw std::logic_error("a GPU takes short rows in teams");
    case Pattern::kTile:
      return cuda::tile_schedule(request);
  }
  return nullptr;
}

}  // namespace hq::gen
