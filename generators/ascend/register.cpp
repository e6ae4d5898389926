// Makes a generator program one for Ascend.
#include "ascend/backend.h"
#include "backend/source_backend.h"
#include "schedules/ascend.h"

namespace hq::gen {
namespace {

constexpr SourceBackend kAscend{ascend_schedule, ascend::spread_over_cores, ascend::emit_source};

[[maybe_unused]] const SourceBackend* const kRegistered = source_backend = &kAscend;

}  // namespace
}  // namespace hq::gen
