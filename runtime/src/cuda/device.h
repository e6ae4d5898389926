// The GPUs of this machine.
#pragma once

#include "cuda/driver.h"
#include "status.h"

namespace hq::cuda {

struct Device {
  int index;
  int handle;
  int capability;  // Times ten.
  bool has_dependent_launch;
};

// Fails with HQ_ERROR_UNAVAILABLE, and the reason, if there is no such GPU.
const Device& device(int index);

// Refuses memory that a kernel on this device would fault on.
void check_pointer(const char* name, const void* pointer, const Device& device);

// While it lives, a context of the device is current: the caller's, or else the primary one.
class ContextScope {
 public:
  explicit ContextScope(const Device& device);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

template <typename... Args, typename... Given>
void call(const Entry<Args...>& entry, Given... args) {
  if (const Result result = entry(args...); result != 0) {
    fail(HQ_ERROR_DEVICE, entry.name(), " failed with ", describe(result));
  }
}

}  // namespace hq::cuda
