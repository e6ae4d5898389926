#pragma once

#include <halquant/halquant.h>

#include <cstdint>

#include <string>

namespace hq::cpu {

// The context's limit, or else the CPUs that affinity and the container's quota leave the caller.
int64_t thread_limit(const hq_context& context);

// The CPUs that the cgroups allow, as the files under `root` tell it.
int64_t container_quota(const std::string& root);

}  // namespace hq::cpu
