// The table of generated kernels.
#pragma once

#include <halquant/halquant.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "cuda/variants.h"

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
  hq_dtype input;  // Either may be a format.
  hq_dtype output;

  auto operator<=>(const KernelKey&) const = default;
};

struct Kernel {
  KernelKey key;
  int max_width;  // 0 for any
  bool needs_alignment;
  int tasks_per_thread;  // On a CPU; 0 for the default.
  const char* name;
  int (*function)(void** arguments);
  mutable std::array<std::atomic<void*>, cuda::Variant::kCount> loaded_on_gpu = {};

  // For the structs in signatures/, which know the order and the types.
  void call(std::initializer_list<const void*> arguments) const {
    function(const_cast<void**>(arguments.begin()));
  }
};

std::span<const Kernel> all_kernels();

bool has_kernel(const KernelKey& key);

// Of the size classes that fit. On a CPU those of a fixed width take their blocks in groups.
enum class Prefer { kNarrowest, kUngrouped };

const Kernel& choose_kernel(const KernelKey& key, int64_t width, bool aligned, Prefer prefer);

// The benchmark, which links the runtime's own archive, sets this to put other kernels in the place
// of those chosen. Users' programs cannot see it.
extern const Kernel* (*substitute_kernel)(const Kernel* chosen);

}  // namespace hq
