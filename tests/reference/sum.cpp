#include "tests/reference/sum.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace reference {
namespace {

// Zeros fill the tree, and change no sum but -0.
float tree_sum(std::span<const float> run) {
  std::vector<float> level(std::bit_ceil(run.size()));
  std::ranges::copy(run, level.begin());
  for (size_t pairs = level.size() / 2; pairs > 0; pairs /= 2) {
    for (size_t i = 0; i < pairs; i++) level[i] = level[2 * i] + level[2 * i + 1];
  }
  return level[0];
}

}  // namespace

float ordered_sum(std::span<const float> terms, size_t run) {
  float hi = 0;
  float lo = 0;  // what the additions to `hi` have lost
  for (size_t first = 0; first < terms.size(); first += run) {
    const float r = tree_sum(terms.subspan(first, std::min(run, terms.size() - first)));
    const float t = hi + r;
    const float v = t - hi;
    lo = lo + ((hi - (t - v)) + (r - v));
    hi = t;
  }
  return std::isfinite(lo) ? hi + lo : hi;
}

}  // namespace reference
