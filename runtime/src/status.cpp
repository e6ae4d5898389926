#include "status.h"

#include <cstdio>

namespace hq {
namespace {

// A fixed size, so that reporting a failure cannot itself fail.
thread_local char last_error[1024] = "";

}  // namespace

hq_status record_failure(hq_status status, const char* function, const char* message) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s: %s", function, message);
  return status;
}

}  // namespace hq

const char* hq_last_error() { return hq::last_error; }

const char* hq_version() { return HALQUANT_VERSION; }
