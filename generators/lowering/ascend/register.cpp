// Makes a generator program one for Ascend.
#include "lowering/ascend/backend.h"
#include "lowering/common/source_backend.h"
#include "schedules/ascend/schedule.h"

namespace hq::gen {
namespace {

constexpr SourceBackend kAscend{ascend_schedule, ascend::spread_over_cores, ascend::emit_source,
                                ascend::report_cost};

[[maybe_unused]] const SourceBackend* const kRegistered = source_backend = &kAscend;

}  // namespace
}  // namespace hq::gen
