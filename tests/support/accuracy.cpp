#include "tests/support/accuracy.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tests/reference/codec.h"
#include "tests/reference/parallel.h"

namespace support {

double cosine(const Array& a, const Array& b) {
  double ab = 0;
  double aa = 0;
  double bb = 0;
  for (int64_t i = 0, count = a.count(); i < count; i++) {
    const double u = a.value(i);
    const double v = b.value(i);
    ab += u * v;
    aa += u * u;
    bb += v * v;
  }
  return ab / std::sqrt(aa * bb);
}

// Dequantizes as it goes: the largest case would take another gigabyte.
double rms_error(const Array& x, const reference::Quantized& quantized, hq_block block) {
  const reference::Codec& input = reference::Codec::of(x.dtype());
  const reference::Codec& format = reference::Codec::of(quantized.codes.dtype());
  const Array& scales = quantized.scales;
  const int64_t columns = x.columns();
  std::vector<double> row_sums(x.rows());
  reference::parallel_for(x.rows(), columns, [&](int64_t row) {
    double sum = 0;
    for (int64_t left = 0; left < columns; left += block.columns) {
      const float scale = scales.value(row / block.rows * scales.columns() + left / block.columns);
      const int64_t end = row * columns + std::min(columns, left + block.columns);
      for (int64_t i = row * columns + left; i < end; i++) {
        const double error =
            format.decode(quantized.codes.bits(i)) * scale - input.decode(x.bits(i));
        sum += error * error;
      }
    }
    row_sums[row] = sum;
  });
  return std::sqrt(std::reduce(row_sums.begin(), row_sums.end()) / static_cast<double>(x.count()));
}

}  // namespace support
