// The table of generated kernels.
#pragma once

#include <halquant/halquant.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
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
  mutable std::atomic<void*> loaded_on_gpu = nullptr;

  // For the structs in signatures/, which know the order and the types.
  void call(std::initializer_list<const void*> arguments) const {
    function(const_cast<void**>(arguments.begin()));
  }
};

std::span<const Kernel> all_kernels();

// Of the size classes that fit.
enum class Prefer { kNarrowest, kWidest };

const Kernel& choose_kernel(const KernelKey& key, int64_t width, bool aligned, Prefer prefer);

// The benchmark, which links the runtime's own archive, sets this to put other kernels in the place
// of those chosen. Users' programs cannot see it.
extern const Kernel* (*substitute_kernel)(const Kernel* chosen);

}  // namespace hq
