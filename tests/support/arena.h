// Memory with unmapped addresses on both sides, so that a stray access faults on a GPU as on a CPU.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>

namespace support {

// Mapping is slow on a GPU, so a released arena stays mapped for the next one of its size.
class Arena {
 public:
  Arena(hq_device device, size_t least_bytes);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  std::byte* begin() const { return begin_; }
  std::byte* end() const { return begin_ + size_; }

 private:
  hq_device device_;
  size_t size_;
  std::byte* begin_ = nullptr;
};

}  // namespace support
