#include "tests/reference/qat.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/reference/parallel.h"
#include "tests/reference/sum.h"

namespace reference {
namespace {

struct Step {
  Step(float scale, float eps) : live(scale > eps), p(live ? scale : eps) {}
  bool live;
  float p;
};

// Neighbouring elements that share a scale, on their way from `weight` and g to y and dw.
struct Run {
  Run(const QatInputs& in, int64_t start, int64_t length)
      : first(start),
        values(in.weight.values(start, length)),
        gradients(in.g.values(start, length)),
        terms(length) {}

  // Returns the run's share of dscale.
  float finish(const Step& step, QatOutputs& out) const {
    out.y.write(first, values);
    out.dw.write(first, gradients);
    return step.live ? ordered_sum(terms) : 0;
  }

  int64_t first;
  std::vector<float> values;
  std::vector<float> gradients;
  std::vector<float> terms;
};

float symmetric(Run run, float scale, const hq_qat_symmetric_options& options, QatOutputs& out) {
  const Step step(scale, options.eps);
  for (size_t i = 0; i < run.values.size(); i++) {
    const float n = run.values[i] / step.p;
    const float r = std::rint(n);
    const float q = std::clamp(r, options.min_v, options.max_v);
    const bool inside = options.min_v <= r && r <= options.max_v;
    run.terms[i] = run.gradients[i] * (q - (inside ? n : 0));
    run.values[i] = (q + 0) * step.p;
    if (!inside) run.gradients[i] = 0;
  }
  return run.finish(step, out);
}

}  // namespace

QatOutputs qat_outputs_for(const QatInputs& in) {
  const auto like = [](const Array& array) { return Array(array.dtype(), array.shape()); };
  return {like(in.weight), like(in.weight), like(in.scale), like(in.offset)};
}

QatOutputs qat_per_channel(const QatInputs& in, const hq_qat_symmetric_options& options) {
  const int64_t columns = in.weight.columns();
  QatOutputs out = qat_outputs_for(in);
  parallel_for(in.weight.rows(), columns, [&](int64_t row) {
    const float sum = symmetric({in, row * columns, columns}, in.scale.value(row), options, out);
    out.dscale.set_value(row, sum);
  });
  return out;
}

QatOutputs qat_per_tensor(const QatInputs& in, const hq_qat_symmetric_options& options) {
  const int64_t count = in.weight.count();
  QatOutputs out = qat_outputs_for(in);
  std::vector<float> sums(ceil_div(count, kTermsAPiece));
  parallel_for(std::ssize(sums), kTermsAPiece, [&](int64_t piece) {
    const int64_t first = piece * kTermsAPiece;
    const int64_t length = std::min(kTermsAPiece, count - first);
    sums[piece] = symmetric({in, first, length}, in.scale.value(0), options, out);
  });
  out.dscale.set_value(0, ordered_sum(sums));
  return out;
}

QatOutputs qat_per_group(const QatInputs& in, const hq_qat_asymmetric_options& options) {
  const int64_t size = options.group_size;
  const float levels = std::ldexp(1.0F, options.bit - 1);
  const float clip = options.clip_val;
  QatOutputs out = qat_outputs_for(in);
  parallel_for(in.scale.count(), size, [&](int64_t group) {
    const Step step(in.scale.value(group), options.eps);
    const float offset = in.offset.value(group);
    Run run(in, group * size, size);
    std::vector<float> clipped_gradients(size);
    for (int64_t i = 0; i < size; i++) {
      const float u = (run.values[i] - offset) / (step.p * levels);
      const bool inside = std::fabs(u) <= clip;
      const float k = std::rint(std::clamp(u, -clip, clip) * levels - 0.5F) + 0.5F;
      run.terms[i] = run.gradients[i] * (k - (inside ? u * levels : 0));
      run.values[i] = k * step.p + offset;
      if (!inside) std::swap(clipped_gradients[i], run.gradients[i]);
    }
    out.dscale.set_value(group, run.finish(step, out));
    out.doffset.set_value(group, ordered_sum(clipped_gradients));
  });
  return out;
}

}  // namespace reference
