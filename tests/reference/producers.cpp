#include "tests/reference/producers.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/reference/codec.h"
#include "tests/reference/parallel.h"
#include "tests/reference/rms_norm.h"

namespace reference {
namespace {

float exponential(float power) {
  const float t = std::clamp(power, -20.0F, 89.0F);
  // NOLINTBEGIN(modernize-use-std-numbers): the documented bits, not the nearest ones
  const float n = std::rint(t * 0x1.715476p0F);
  const float r = (t - n * 0x1.63p-1F) + n * 0x1.BD0106p-13F;
  // NOLINTEND(modernize-use-std-numbers)
  float q = 0x1.6A23Fp-10F;
  for (const float term : {0x1.123A0Ap-7F, 0x1.5558F2p-5F, 0x1.555492p-3F, 0x1.FFFFFCp-2F}) {
    q = q * r + term;
  }
  const float p = ((r * r) * q + r) + 1;
  return (p + p) * std::ldexp(1.0F, static_cast<int>(n) - 1);
}

}  // namespace

Array added_to_residual(const NormInputs& in) {
  if (!in.residual) return in.x;
  const int64_t columns = in.x.columns();
  Array h(in.x.dtype(), in.x.shape());
  parallel_for(h.batches() * h.rows(), columns, [&](int64_t row) {
    std::vector<float> values = in.x.values(row * columns, columns);
    const std::vector<float> residual = in.residual->values(row * columns, columns);
    for (int64_t i = 0; i < columns; i++) values[i] += residual[i];
    h.write(row * columns, values);
  });
  return h;
}

Array normalized(const Array& h, const Array& gamma, float epsilon, float gamma_offset) {
  const int64_t columns = h.columns();
  const std::vector<float> weights = gamma.values(0, columns);
  Array y(h.dtype(), h.shape());
  parallel_for(h.batches() * h.rows(), columns, [&](int64_t row) {
    std::vector<float> values = h.values(row * columns, columns);
    const float rstd = inverse_rms(values, epsilon);
    for (int64_t i = 0; i < columns; i++)
      values[i] = (values[i] * rstd) * (weights[i] + gamma_offset);
    y.write(row * columns, values);
  });
  return y;
}

float silu(float gate) { return std::isnan(gate) ? gate : gate / (1 + exponential(-gate)); }

Array gated(const Array& x, std::optional<float> limit) {
  const Codec& codec = Codec::of(x.dtype());
  const auto narrow = [&](float value) { return codec.decode(codec.encode(value)); };
  const float most = narrow(limit.value_or(INFINITY));
  Shape shape = x.shape();
  const int64_t columns = shape.back() /= 2;
  Array y(x.dtype(), shape);
  parallel_for(y.batches() * y.rows(), 4 * columns, [&](int64_t row) {
    std::vector<float> values = x.values(2 * row * columns, columns);
    const std::vector<float> ups = x.values((2 * row + 1) * columns, columns);
    // A NaN compares false, and so passes through both.
    for (int64_t i = 0; i < columns; i++)
      values[i] = narrow(silu(std::min(values[i], most))) * std::clamp(ups[i], -most, most);
    y.write(row * columns, values);
  });
  return y;
}

}  // namespace reference
