// Memory on any device, behind one interface. A failure throws.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <memory>
#include <span>

namespace harness {

// Uninitialised, and aligned to at least 256 bytes. Large CPU blocks ask for huge pages.
class Memory {
 public:
  Memory(hq_device device, size_t bytes);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }

 private:
  std::unique_ptr<std::byte, void (*)(std::byte*)> data_;
  size_t size_;
};

// Both wait for the device's pending work, and for the copy.
void upload(hq_device device, void* to, std::span<const std::byte> from);
void download(hq_device device, std::span<std::byte> to, const void* from);

}  // namespace harness
