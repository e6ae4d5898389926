#include "tests/reference/parallel.h"

#include <algorithm>
#include <thread>
#include <vector>

namespace reference {

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t)>& body) {
  constexpr int64_t kElementsWorthAThread = int64_t{1} << 18;
  static const int64_t cores = std::thread::hardware_concurrency();
  const int64_t parts =
      std::max<int64_t>(1, std::min({cores, count, count * cost / kElementsWorthAThread}));
  const auto run_part = [&](int64_t part) {
    const int64_t end = count * (part + 1) / parts;
    for (int64_t i = count * part / parts; i < end; i++) body(i);
  };
  std::vector<std::jthread> threads;
  for (int64_t part = 1; part < parts; part++) threads.emplace_back(run_part, part);
  run_part(0);
}

}  // namespace reference
