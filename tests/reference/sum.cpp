#include "tests/reference/sum.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace reference {
namespace {

constexpr size_t kRun = 128;

float tree_sum(std::span<const float> run) {
  std::array<float, kRun> level{};
  std::ranges::copy(run, level.begin());
  for (size_t pairs = kRun / 2; pairs > 0; pairs /= 2) {
    for (size_t i = 0; i < pairs; i++) level[i] = level[2 * i] + level[2 * i + 1];
  }
  return level[0];
}

}  // namespace

float ordered_sum(std::span<const float> terms) {
  float hi = 0;
  float lo = 0;  // what the additions to `hi` have lost
  for (size_t first = 0; first < terms.size(); first += kRun) {
    const float r = tree_sum(terms.subspan(first, std::min(kRun, terms.size() - first)));
    const float t = hi + r;
    const float v = t - hi;
    lo = lo + ((hi - (t - v)) + (r - v));
    hi = t;
  }
  return std::isfinite(lo) ? hi + lo : hi;
}

}  // namespace reference
