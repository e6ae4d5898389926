#pragma once

#include <cstdint>
#include <functional>

namespace reference {

// Calls body(0) to body(count - 1), on all cores if that is worth starting them. `cost` is about
// how many elements one call touches.
void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t)>& body);

}  // namespace reference
