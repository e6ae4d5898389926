#pragma once

#include <cstdint>

namespace hq::cpu {

// The library's own hq_executor. The caller is one of the workers, so the work gets done even if no
// thread is free or can be started. Threads start when first needed, and sleep when idle.
void run_on_pool(void* unused, int32_t workers, void (*work)(void* argument), void* argument);

}  // namespace hq::cpu
