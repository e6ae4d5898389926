#include "bench/harness/cuda.h"

#include <halquant/halquant.hpp>

#include <map>
#include <mutex>

namespace harness::cuda {
namespace {

void* primary_context(hq_device device) {
  static const Entry<int*, int> get_device{"cuDeviceGet"};
  static const Entry<void**, int> retain{"cuDevicePrimaryCtxRetain"};
  static std::mutex mutex;
  static std::map<int, void*> contexts;

  const std::lock_guard lock(mutex);
  void*& context = contexts[device.index];
  if (context == nullptr) {
    // The library initialises the driver, and has the clearest message if there is no GPU.
    static_cast<void>(halquant::Context(device).chosen_target());
    int handle = 0;
    call(get_device, &handle, device.index);
    call(retain, &context, handle);
  }
  return context;
}

}  // namespace

void use(hq_device device) {
  static const Entry<void*> set_current{"cuCtxSetCurrent"};
  call(set_current, primary_context(device));
}

void synchronize(hq_device device) {
  static const Entry<> wait{"cuCtxSynchronize"};
  use(device);
  call(wait);
}

}  // namespace harness::cuda
