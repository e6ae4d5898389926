#include "tests/support/matrices.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace support {

using reference::round_up;

std::vector<Matrix> swept_matrices(std::span<const int64_t> row_lengths) {
  constexpr std::array<int64_t, 7> kFewLengths{31, 33, 100, 129, 1000, 16400, 33000};
  if (std::getenv("HALQUANT_FEW_SHAPES") != nullptr) row_lengths = kFewLengths;
  std::vector<Matrix> all;
  for (const int64_t length : row_lengths) {
    const int64_t by_four = round_up(length, 4);
    std::vector<Matrix> choices{{round_up(length, 16), 0, 16},
                                {by_four, by_four % 8 == 0 ? 4 : 0, 4},
                                {length, length % 2 == 0 ? 1 : 0, 1}};
    // Short contiguous rows may be taken several at a time, which a gap rules out.
    if (length <= 1024) choices.push_back({round_up(length, 16), 16, 16});
    for (const Matrix& matrix : choices) {
      if (std::ranges::find(all, matrix) == all.end()) all.push_back(matrix);
    }
  }
  return all;
}

}  // namespace support
