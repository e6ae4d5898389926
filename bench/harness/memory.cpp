#include "bench/harness/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "bench/harness/ascend.h"
#include "bench/harness/cuda.h"

namespace harness {
namespace {

std::byte* allocate_host(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t alignment = bytes >= kHugePage ? kHugePage : 256;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc();
  if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(memory);
}

void free_host(std::byte* memory) { std::free(memory); }

std::byte* allocate_cuda(hq_device device, size_t bytes) {
  static const cuda::Entry<std::byte**, size_t> allocate{"cuMemAlloc_v2"};
  cuda::use(device);
  std::byte* memory = nullptr;
  cuda::call(allocate, &memory, bytes);
  return memory;
}

void free_cuda(std::byte* memory) {
  static const cuda::Entry<void*> release{"cuMemFree_v2"};
  release(memory);
}

std::unique_ptr<std::byte, void (*)(std::byte*)> allocate(hq_device device, size_t bytes) {
  if (device.type == HQ_CPU) return {allocate_host(bytes), free_host};
  if (device.type == HQ_CUDA) return {allocate_cuda(device, bytes), free_cuda};
  ascend::use(device);
  return {ascend::allocate(bytes), ascend::release};
}

void copy(hq_device device, void* to, const void* from, size_t bytes, ascend::Direction direction) {
  if (bytes == 0) return;
  if (device.type == HQ_CPU) {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
    return;
  }
  if (device.type == HQ_ASCEND) {
    ascend::use(device);
    return ascend::copy(to, from, bytes, direction);
  }
  static const cuda::Entry<void*, const void*, size_t> device_copy{"cuMemcpy"};
  cuda::synchronize(device);
  cuda::call(device_copy, to, from, bytes);
  cuda::synchronize(device);
}

}  // namespace

Memory::Memory(hq_device device, size_t bytes)
    : data_(allocate(device, std::max<size_t>(bytes, 1))), size_(bytes) {}

void upload(hq_device device, void* to, std::span<const std::byte> from) {
  copy(device, to, from.data(), from.size(), ascend::Direction::kToCard);
}

void download(hq_device device, std::span<std::byte> to, const void* from) {
  copy(device, to.data(), from, to.size(), ascend::Direction::kFromCard);
}

}  // namespace harness
