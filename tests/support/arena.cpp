#include "tests/support/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>
#include <tuple>

#include "bench/harness/cuda.h"

namespace support {
namespace {

constexpr size_t kGuardBytes = size_t{64} << 20;
constexpr size_t kSmallestArena = size_t{2} << 20;  // the granule of a GPU's mappings

std::byte* map_host(size_t bytes) {
  void* reserved = mmap(nullptr, bytes + 2 * kGuardBytes, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) throw std::bad_alloc();
  std::byte* begin = static_cast<std::byte*>(reserved) + kGuardBytes;
  if (mprotect(begin, bytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  madvise(begin, bytes, MADV_HUGEPAGE);
  return begin;
}

// The driver's CUmemLocation, CUmemAllocationProp and CUmemAccessDesc.
struct Location {
  int32_t type = 1;  // a device
  int32_t ordinal = 0;
};

struct AllocationProperties {
  int32_t type = 1;  // pinned
  int32_t handle_types = 0;
  Location location;
  void* windows_only = nullptr;
  uint64_t flags = 0;
};

struct Access {
  Location location;
  int32_t flags = 3;  // read and write
};

std::byte* map_cuda(hq_device device, size_t bytes) {
  using harness::cuda::call;
  using harness::cuda::Entry;
  static const Entry<std::byte**, size_t, size_t, void*, uint64_t> reserve{"cuMemAddressReserve"};
  static const Entry<uint64_t*, size_t, const AllocationProperties*, uint64_t> create{
      "cuMemCreate"};
  static const Entry<void*, size_t, size_t, uint64_t, uint64_t> map{"cuMemMap"};
  static const Entry<void*, size_t, const Access*, size_t> set_access{"cuMemSetAccess"};

  harness::cuda::use(device);
  const Location location{.ordinal = device.index};
  const AllocationProperties properties{.location = location};
  const Access access{.location = location};
  std::byte* reserved = nullptr;
  uint64_t memory = 0;
  call(reserve, &reserved, bytes + 2 * kGuardBytes, 0, nullptr, 0);
  call(create, &memory, bytes, &properties, 0);
  call(map, reserved + kGuardBytes, bytes, 0, memory, 0);
  call(set_access, reserved + kGuardBytes, bytes, &access, 1);
  return reserved + kGuardBytes;
}

std::mutex spares_mutex;
std::multimap<std::tuple<hq_device_type, int32_t, size_t>, std::byte*> spares;

}  // namespace

Arena::Arena(hq_device device, size_t least_bytes)
    : device_(device), size_(std::bit_ceil(std::max(least_bytes, kSmallestArena))) {
  const std::lock_guard lock(spares_mutex);
  if (auto spare = spares.extract({device.type, device.index, size_})) {
    begin_ = spare.mapped();
  } else {
    begin_ = device.type == HQ_CPU ? map_host(size_) : map_cuda(device, size_);
  }
}

Arena::~Arena() {
  const std::lock_guard lock(spares_mutex);
  spares.emplace(std::tuple(device_.type, device_.index, size_), begin_);
}

}  // namespace support
