// What the stand-in's kernels need of its card.
#pragma once

#include <cstdint>
#include <functional>

namespace stand_in {

// The host crashes on an address of the card, since it has this bit set.
constexpr uintptr_t kOnCard = uintptr_t{1} << 62;

// And the card on one of the host.
template <typename T>
T* seen_by_card(T* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the bit is the point.
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(address) ^ kOnCard);
}

template <typename T>
T seen_by_card(T scalar) {
  return scalar;
}

void enqueue_kernel(int cores, const std::function<void(int core)>& run);

}  // namespace stand_in
