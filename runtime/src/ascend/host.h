// The host's half of a generated Ascend kernel: it unpacks the arguments of a signature, and
// launches.
#pragma once

#include <HalideRuntime.h>

#include <cstdint>

namespace hq::ascend {

// A kernel's `user_context` on a chip.
struct Launch {
  void* stream;
  int32_t cores;
};

// Few enough that small tensors give each several tasks, and no divisor of the usual counts.
constexpr int32_t kSimulatedCores = 3;

template <typename T>
T value_of(void* argument) {
  return *static_cast<T*>(argument);
}

inline uint8_t* data_of(void* buffer) { return static_cast<halide_buffer_t*>(buffer)->host; }

inline int32_t stride_of(void* buffer, int dim) {
  return static_cast<halide_buffer_t*>(buffer)->dim[dim].stride;
}

}  // namespace hq::ascend

// clang-format off
#if defined(__CPU_SIM) || defined(__COSTMODEL)
#define HQ_ASCEND_LAUNCH(kernel, context, ...)                 \
  for (int32_t core = 0; core < kSimulatedCores; core++) {     \
    pto::cpu_sim::set_execution_context(core, 0);              \
    kernel(kSimulatedCores, __VA_ARGS__);                      \
  }
#else
#define HQ_ASCEND_LAUNCH(kernel, context, ...)                 \
  const Launch launch = *value_of<const Launch*>(context);     \
  kernel<<<launch.cores, nullptr, launch.stream>>>(launch.cores, __VA_ARGS__)
#endif
// clang-format on
