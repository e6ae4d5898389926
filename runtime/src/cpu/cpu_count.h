#pragma once

#include <halquant/halquant.h>

#include <cstdint>

namespace hq::cpu {

// The context's limit, or else the CPUs that affinity and the container's quota leave the caller.
int64_t thread_limit(const hq_context& context);

}  // namespace hq::cpu
