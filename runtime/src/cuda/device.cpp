#include "cuda/device.h"

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace hq::cuda {
namespace {

// For PTX 8.1, and for kernels that are loaded once for all contexts.
constexpr int kLeastDriverVersion = 12010;
// Older drivers cannot capture a dependent launch in a graph.
constexpr int kGraphsDependFrom = 12030;

struct Machine {
  std::vector<Device> devices;
  std::string why_none;
};

Machine survey() {
  if (driver_library() == nullptr) return {{}, "no NVIDIA driver (libcuda.so.1) is installed"};
  if (const Result result = Entry<unsigned>("cuInit")(0); result != 0) {
    return {{}, "the NVIDIA driver reports " + describe(result)};
  }
  int version = 0;
  call(Entry<int*>("cuDriverGetVersion"), &version);
  if (version < kLeastDriverVersion) {
    return {{},
            text("the NVIDIA driver supports CUDA ", version / 1000, '.', version % 1000 / 10,
                 ", and halquant needs 12.1 or later")};
  }
  int count = 0;
  call(Entry<int*>("cuDeviceGetCount"), &count);
  Machine machine{{}, "the NVIDIA driver reports no GPU"};
  for (int index = 0; index < count; index++) {
    constexpr int kCapabilityMajor = 75;
    constexpr int kCapabilityMinor = 76;
    const Entry<int*, int, int> get_attribute("cuDeviceGetAttribute");
    int handle = 0;
    int major = 0;
    int minor = 0;
    call(Entry<int*, int>("cuDeviceGet"), &handle, index);
    call(get_attribute, &major, kCapabilityMajor, handle);
    call(get_attribute, &minor, kCapabilityMinor, handle);
    machine.devices.push_back(
        {index, handle, major * 10 + minor, major >= 9 && version >= kGraphsDependFrom});
  }
  return machine;
}

// Retained once and for good, as the CUDA runtime does: the last release would destroy it, with the
// work that is still queued.
void* primary_context(const Device& device) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, void*>;
  const std::lock_guard lock(mutex);
  void*& context = contexts[device.index];
  if (context == nullptr) {
    call(Entry<void**, int>("cuDevicePrimaryCtxRetain"), &context, device.handle);
  }
  return context;
}

}  // namespace

const Device& device(int index) {
  // Never destroyed: another thread may still be calling while the process exits.
  static const Machine& machine = *new Machine(survey());
  if (machine.devices.empty()) {
    fail(HQ_ERROR_UNAVAILABLE, "CUDA is not available: ", machine.why_none);
  }
  if (std::cmp_greater_equal(index, machine.devices.size())) {
    fail(HQ_ERROR_UNAVAILABLE, "device cuda:", index, " does not exist; the index must be below ",
         machine.devices.size());
  }
  return machine.devices[index];
}

void check_pointer(const char* name, const void* pointer, const Device& device) {
  static const Entry<unsigned, const int*, void**, const void*> get("cuPointerGetAttributes");
  constexpr std::array kMemoryTypeOrdinalManaged{2, 9, 8};
  constexpr unsigned kDeviceMemory = 2;
  unsigned memory_type = 0;
  int ordinal = 0;
  unsigned is_managed = 0;
  std::array<void*, 3> values{&memory_type, &ordinal, &is_managed};
  call(get, 3U, kMemoryTypeOrdinalManaged.data(), values.data(), pointer);
  if (memory_type == 0) {
    fail(HQ_ERROR_VALUE, name, ".data is ", pointer,
         ", which CUDA does not know; it must be memory of device cuda:", device.index);
  }
  if (memory_type == kDeviceMemory && is_managed == 0 && ordinal != device.index) {
    fail(HQ_ERROR_VALUE, name, ".data is memory of device cuda:", ordinal,
         "; it must be of cuda:", device.index);
  }
}

ContextScope::ContextScope(const Device& device) {
  static const Entry<int*> current_device("cuCtxGetDevice");
  static const Entry<void*> push("cuCtxPushCurrent_v2");
  int current = 0;
  if (current_device(&current) == 0 && current == device.handle) return;
  call(push, primary_context(device));
  pushed_ = true;
}

ContextScope::~ContextScope() {
  static const Entry<void**> pop("cuCtxPopCurrent_v2");
  void* context = nullptr;
  if (pushed_) pop(&context);
}

}  // namespace hq::cuda
