#include "cuda/launcher.h"

#include <HalideRuntime.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string>

#include "generators/schedules/grids.h"

namespace hq::cuda {
namespace {

// CUlaunchAttribute, set to CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION.
struct DependentLaunch {
  int id = 6;
  alignas(8) std::array<int, 16> value{1};
};

// CUlaunchConfig
struct LaunchConfiguration {
  std::array<int, 3> blocks;
  std::array<int, 3> threads;
  int shared_bytes;
  void* stream;
  const DependentLaunch* attributes;
  int attribute_count;
};

// The driver compiles the PTX, and keeps the result for every context and device.
void* load(const Launcher& launcher, const char* entry_name) {
  std::atomic<void*>& slot = launcher.kernel.loaded_on_gpu[launcher.variant.index()];
  if (void* kernel = slot.load()) return kernel;

  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (slot.load() == nullptr) {
    const Entry<void**, const void*, void*, void*, unsigned, void*, void*, unsigned> load_library(
        "cuLibraryLoadData");
    void* library = nullptr;
    void* kernel = nullptr;
    const std::string ptx = launcher.variant.apply_to(launcher.ptx);
    call(load_library, &library, ptx.c_str(), nullptr, nullptr, 0U, nullptr, nullptr, 0U);
    call(Entry<void**, void*, const char*>("cuLibraryGetKernel"), &kernel, library, entry_name);
    slot = kernel;
  }
  return slot.load();
}

// More than 48 KiB of shared memory has to be asked for.
void allow_shared_memory(void* kernel, int bytes, const Device& device) {
  static const Entry<int*, int, void*, int> get("cuKernelGetAttribute");
  static const Entry<int, int, void*, int> set("cuKernelSetAttribute");
  constexpr int kMaxDynamicSharedBytes = 8;
  if (bytes <= 48 * 1024) return;
  int allowed = 0;
  call(get, &allowed, kMaxDynamicSharedBytes, kernel, device.handle);
  if (allowed < bytes) call(set, kMaxDynamicSharedBytes, bytes, kernel, device.handle);
}

}  // namespace
}  // namespace hq::cuda

// In place of halide_cuda_initialize_kernels() and halide_cuda_run(). They are visible to the
// tuner's candidates, which are loaded at run time; cmake/libraries.cmake hides them from users.
#pragma GCC visibility push(default)
extern "C" {

int halquant_cuda_initialize_kernels(hq::cuda::Launcher* launcher, void** /*state*/,
                                     const char* ptx, int /*size*/) noexcept {
  launcher->ptx = ptx;
  return 0;
}

int halquant_cuda_run(hq::cuda::Launcher* launcher, void* /*state*/, const char* entry_name,
                      int blocks_x, int blocks_y, int blocks_z, int threads_x, int threads_y,
                      int threads_z, int shared_bytes, const size_t* sizes, void** arguments,
                      const int8_t* is_buffer) noexcept {
  using namespace hq::cuda;
  static const Entry<const LaunchConfiguration*, void*, void**, void**> launch("cuLaunchKernelEx");
  static constexpr DependentLaunch kDependent;
  try {
    std::array<void*, 128> values{};
    for (size_t n = 0; sizes[n] != 0; n++) {
      values.at(n) =
          is_buffer[n] != 0 ? &static_cast<halide_buffer_t*>(arguments[n])->device : arguments[n];
    }
    void* kernel = load(*launcher, entry_name);
    allow_shared_memory(kernel, shared_bytes, launcher->device);
    if (launcher->variant.is_counted)
      blocks_y = hq::counted_grid_rows(blocks_y, int64_t{blocks_x} * blocks_z);
    const LaunchConfiguration configuration{{blocks_x, blocks_y, blocks_z},
                                            {threads_x, threads_y, threads_z},
                                            shared_bytes,
                                            launcher->stream,
                                            &kDependent,
                                            launcher->variant.is_dependent ? 1 : 0};
    call(launch, &configuration, kernel, values.data(), nullptr);
    return 0;
  } catch (...) {
    launcher->failure = std::current_exception();
    return -1;
  }
}

}  // extern "C"
#pragma GCC visibility pop
