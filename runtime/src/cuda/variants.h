// A kernel has variants that differ from it in a line or two of PTX. The generators write those
// lines as comments, so there is no further set of kernels.
#pragma once

#include <string>
#include <string_view>

namespace hq::cuda {

inline constexpr std::string_view kIfDependent = "// if dependent:";
inline constexpr std::string_view kIfCounted = "// if counted:";

struct Variant {
  static constexpr int kCount = 4;

  int index() const { return (is_dependent ? 1 : 0) + (is_counted ? 2 : 0); }

  std::string apply_to(std::string ptx) const {
    const auto uncomment = [&](std::string_view mark) {
      for (size_t at = ptx.find(mark); at != std::string::npos; at = ptx.find(mark, at)) {
        ptx.erase(at, mark.size());
      }
    };
    if (is_counted) uncomment(kIfCounted);
    if (is_dependent) {
      uncomment(kIfDependent);
      constexpr std::string_view kTarget = ".target sm_90";
      ptx.replace(ptx.find(".target sm_"), kTarget.size(), kTarget);
    }
    return ptx;
  }

  // It may start before the last kernel has ended, and waits for that before it touches memory.
  bool is_dependent;
  // Its grid may have fewer rows than it asks for: a thread block goes down a matrix, a grid at a
  // time, until it passes the rows in use.
  bool is_counted;
};

}  // namespace hq::cuda
