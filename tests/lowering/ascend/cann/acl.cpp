// A card whose work is done only when somebody waits for it, so that a missing wait shows. Work
// that is only timed is dropped, and takes a millisecond: the model would need hours for it.
// STAND_IN_SOC names the chip, and is empty for a machine without a card.
#include <acl/acl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <future>
#include <utility>
#include <vector>

#include "card.h"

namespace {

using stand_in::seen_by_card;

constexpr aclError kRefused = 100000;
constexpr int kCores = 48;

bool is_initialised = false;
thread_local bool has_device = false;
thread_local const char* last_refusal = nullptr;
thread_local aclError launch_error = ACL_SUCCESS;
std::vector<std::function<void()>> queue;
float now = 0;
float finished = 0;

aclError refuse(const char* reason) {
  last_refusal = reason;
  return kRefused;
}

aclError with_device(const std::function<void()>& work) {
  if (!has_device) return refuse("this thread has no device");
  work();
  return ACL_SUCCESS;
}

aclError enqueue(const std::function<void()>& work) {
  return with_device([&] { queue.push_back(work); });
}

}  // namespace

void stand_in::enqueue_kernel(int cores, const std::function<void(int core)>& run) {
  launch_error = enqueue([=] {
    const auto run_from = [&](int first) {
      for (int core = first; core < cores; core += 2) run(core);
    };
    auto odd = std::async(std::launch::async, run_from, 1);
    run_from(0);
    odd.get();
  });
}

aclError aclInit(const char* /*config*/) {
  return std::exchange(is_initialised, true) ? refuse("AscendCL is initialised twice")
                                             : ACL_SUCCESS;
}

const char* aclGetRecentErrMsg() { return std::exchange(last_refusal, nullptr); }

aclError aclrtGetLastError(aclrtLastErrLevel /*level*/) {
  return std::exchange(launch_error, ACL_SUCCESS);
}

const char* aclrtGetSocName() {
  const char* name = std::getenv("STAND_IN_SOC");
  return name != nullptr ? name : "Ascend910B3";
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = *aclrtGetSocName() != '\0' ? 1 : 0;
  return ACL_SUCCESS;
}

aclError aclrtSetDevice(int32_t device) {
  if (!is_initialised) return refuse("AscendCL is not initialised");
  if (device != 0 || *aclrtGetSocName() == '\0') return refuse("there is no such device");
  has_device = true;
  return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t* device) {
  return with_device([&] { *device = 0; });
}

aclError aclrtGetDeviceInfo(uint32_t /*device*/, aclrtDevAttr /*attribute*/, int64_t* value) {
  return with_device([&] { *value = kCores; });
}

aclError aclrtSynchronizeDevice() {
  return with_device([] {
    for (const auto& work : std::exchange(queue, {})) work();
    finished = now;
  });
}

aclError aclrtMalloc(void** memory, size_t bytes, aclrtMemMallocPolicy /*policy*/) {
  return with_device(
      [&] { *memory = seen_by_card(std::aligned_alloc(512, bytes / 512 * 512 + 512)); });
}

aclError aclrtFree(void* memory) {
  return with_device([&] { std::free(seen_by_card(memory)); });
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind) {
  return with_device([&] {
    std::memcpy(kind == ACL_MEMCPY_DEVICE_TO_HOST ? to : seen_by_card(to),
                kind == ACL_MEMCPY_HOST_TO_DEVICE ? from : seen_by_card(from),
                std::min(room, bytes));
  });
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream /*stream*/) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 64 != 0) {
    return refuse("a copy on a stream is not aligned");
  }
  return enqueue([=] { aclrtMemcpy(to, room, from, bytes, kind); });
}

aclError aclrtMemsetAsync(void* memory, size_t room, int32_t value, size_t bytes,
                          aclrtStream /*stream*/) {
  return enqueue([=] { std::memset(seen_by_card(memory), value, std::min(room, bytes)); });
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  return with_device([&] { *event = new float(0); });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  delete static_cast<float*>(event);
  return ACL_SUCCESS;
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream /*stream*/) {
  return with_device([&] {
    now += static_cast<float>(std::exchange(queue, {}).size());
    *static_cast<float*>(event) = now;
  });
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
  if (*static_cast<float*>(end) > finished) return refuse("the event has not happened yet");
  *milliseconds = *static_cast<float*>(end) - *static_cast<float*>(start);
  return ACL_SUCCESS;
}
