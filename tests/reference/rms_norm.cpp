#include "tests/reference/rms_norm.h"

#include <cmath>
#include <vector>

#include "tests/reference/parallel.h"
#include "tests/reference/sum.h"

namespace reference {

float inverse_rms(std::span<const float> row, float epsilon) {
  std::vector<float> squares(row.size());
  for (size_t i = 0; i < row.size(); i++) squares[i] = row[i] * row[i];
  const float sum = ordered_sum(squares, kRmsNormRun);
  if (!std::isfinite(sum)) return NAN;
  return 1 / std::sqrt(sum / static_cast<float>(row.size()) + epsilon);
}

Array rms_norm_quant(const RmsNormInputs& in, float epsilon, hq_dtype format) {
  const int64_t columns = in.x.columns();
  const std::vector<float> gamma = in.gamma.values(0, columns);
  const std::vector<float> beta = in.beta ? in.beta->values(0, columns) : std::vector<float>();
  const float scale = in.scale.value(0);
  const float offset = in.offset.value(0);
  Array codes(format, in.x.shape());
  parallel_for(in.x.batches() * in.x.rows(), columns, [&](int64_t row) {
    std::vector<float> values = in.x.values(row * columns, columns);
    const float rstd = inverse_rms(values, epsilon);
    for (int64_t i = 0; i < columns; i++) {
      const float weighted = (values[i] * rstd) * gamma[i];
      values[i] = (in.beta ? weighted + beta[i] : weighted) / scale + offset;
    }
    codes.write(row * columns, values);
  });
  return codes;
}

}  // namespace reference
