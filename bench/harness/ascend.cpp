#include "bench/harness/ascend.h"

#include <halquant/halquant.hpp>

#ifdef HALQUANT_WITH_CANN

#include <acl/acl.h>

#include <array>
#include <cstdint>
#include <string>

namespace harness::ascend {
namespace {

void check(const char* call, aclError result) {
  if (result == ACL_SUCCESS) return;
  const char* reason = aclGetRecentErrMsg();
  const std::string message = std::string(call) + " failed with error " + std::to_string(result) +
                              (reason != nullptr ? std::string(": ") + reason : "");
  throw halquant::Error(HQ_ERROR_DEVICE, message.c_str());
}

aclError initialise() {
  static const aclError result = aclInit(nullptr);
  return result;
}

}  // namespace

bool has_card() {
  uint32_t count = 0;
  return initialise() == ACL_SUCCESS && aclrtGetDeviceCount(&count) == ACL_SUCCESS && count > 0;
}

void use(hq_device device) {
  check("aclInit", initialise());
  thread_local int current = -1;
  if (current != device.index) check("aclrtSetDevice", aclrtSetDevice(device.index));
  current = device.index;
}

std::byte* allocate(size_t bytes) {
  void* memory = nullptr;
  check("aclrtMalloc", aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  return static_cast<std::byte*>(memory);
}

void release(std::byte* memory) {
  // It would not wait for the work that still uses the memory.
  static_cast<void>(aclrtSynchronizeDevice());
  static_cast<void>(aclrtFree(memory));
}

void copy(void* to, const void* from, size_t bytes, Direction direction) {
  constexpr std::array kKinds{ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST,
                              ACL_MEMCPY_DEVICE_TO_DEVICE};
  synchronize();
  check("aclrtMemcpy",
        aclrtMemcpy(to, bytes, from, bytes, kKinds.at(static_cast<size_t>(direction))));
}

void enqueue_copy(void* to, const void* from, size_t bytes) {
  constexpr uintptr_t kAlignment = 64;  // A copy on a stream needs it at both ends.
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % kAlignment != 0) {
    return copy(to, from, bytes, Direction::kOnCard);
  }
  check("aclrtMemcpyAsync",
        aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE, nullptr));
}

void enqueue_clear(void* memory, size_t bytes) {
  check("aclrtMemsetAsync", aclrtMemsetAsync(memory, bytes, 0, bytes, nullptr));
}

void synchronize() { check("aclrtSynchronizeDevice", aclrtSynchronizeDevice()); }

Event record() {
  aclrtEvent handle = nullptr;
  check("aclrtCreateEvent", aclrtCreateEvent(&handle));
  Event event(handle, aclrtDestroyEvent);
  check("aclrtRecordEvent", aclrtRecordEvent(handle, nullptr));
  return event;
}

double seconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  check("aclrtEventElapsedTime", aclrtEventElapsedTime(&milliseconds, start.get(), end.get()));
  return milliseconds / 1e3;
}

}  // namespace harness::ascend

#else

namespace harness::ascend {
namespace {

[[noreturn]] void fail() {
  throw halquant::Error(HQ_ERROR_UNAVAILABLE, "this build has no Ascend target");
}

}  // namespace

bool has_card() { return false; }
void use(hq_device /*device*/) { fail(); }
std::byte* allocate(size_t /*bytes*/) { fail(); }
void release(std::byte* /*memory*/) {}
void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/, Direction /*direction*/) { fail(); }
void enqueue_copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) { fail(); }
void enqueue_clear(void* /*memory*/, size_t /*bytes*/) { fail(); }
void synchronize() { fail(); }
Event record() { fail(); }
double seconds_between(const Event& /*start*/, const Event& /*end*/) { fail(); }

}  // namespace harness::ascend

#endif
