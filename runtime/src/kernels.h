// The table of generated kernels.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace hq {

enum class TargetId : uint8_t {
#define HQ_TARGET(name) name,
#include "kernels.inc"
};

enum class Family : uint8_t {
#define HQ_FAMILY(name) name,
#include "kernels.inc"
};

// A family's kernels for one target and one pair of dtypes differ only in their size class.
struct KernelKey {
  TargetId target;
  Family family;
  hq_dtype input;
  hq_dtype output;

  auto operator<=>(const KernelKey&) const = default;
};

struct Kernel {
  KernelKey key;
  int max_width;  // 0 for any
  bool needs_alignment;
  const char* name;
  int (*function)(void** arguments);
};

std::span<const Kernel> all_kernels();

// The first of the size classes that fits.
const Kernel& choose_kernel(const KernelKey& key, int64_t width, bool aligned);

}  // namespace hq
