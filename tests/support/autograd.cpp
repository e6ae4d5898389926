#include "tests/support/autograd.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "tests/reference/parallel.h"

namespace support {
namespace {

using reference::QatOutputs;

// One weight's results. Autograd reaches p and the offset on two paths each, and sums each apart.
template <typename Real>
struct Element {
  Real y;
  Real dw;
  std::array<Real, 4> terms;  // two for p, then two for the offset
};

using Sums = std::array<double, 4>;

template <typename Real>
Element<Real> element(Real w, Real g, Real p, Real /*offset*/, const SymmetricOptions& options) {
  const Real n = w / p;
  const Real r = std::rint(n);
  const Real q = std::clamp<Real>(r, options.min_v, options.max_v);
  const Real dn = g * p * static_cast<Real>(q == r);
  return {q * p, dn / p, {g * q, -dn * (n / p), 0, 0}};
}

template <typename Real>
Element<Real> element(Real w, Real g, Real p, Real offset, const AsymmetricOptions& options) {
  const auto levels = static_cast<Real>(1 << (options.bit - 1));
  const Real reach = p * levels;
  const Real u = (w - offset) / reach;
  const Real clipped = std::clamp<Real>(u, -options.clip_val, options.clip_val);
  const Real t = (std::rint(clipped * levels - Real{0.5}) + Real{0.5}) / levels;
  const Real du = g * reach * static_cast<Real>(clipped == u);
  const Real dw = du / reach;
  return {t * reach + offset, dw, {g * t * levels, -du * (u / reach) * levels, g, -dw}};
}

// A line is a row or a group: neighbours that share a scale, perhaps with other lines.
template <typename Real, typename Options>
void differentiate(const QatInputs& in, const Options& options, int64_t line_length,
                   QatOutputs& out) {
  const int64_t lines = in.weight.count() / line_length;
  const int64_t lines_a_scale = lines / in.scale.count();
  const bool has_offset = in.offset.count() > 0;
  std::vector<Sums> sums(lines);
  reference::parallel_for(lines, line_length, [&](int64_t line) {
    const Real p = std::max(in.scale.value(line / lines_a_scale), options.eps);
    const Real offset = has_offset ? in.offset.value(line) : 0;
    std::vector<float> values = in.weight.values(line * line_length, line_length);
    std::vector<float> gradients = in.g.values(line * line_length, line_length);
    Sums sum{};
    for (int64_t i = 0; i < line_length; i++) {
      const Element<Real> result = element<Real>(values[i], gradients[i], p, offset, options);
      values[i] = static_cast<float>(result.y);
      gradients[i] = static_cast<float>(result.dw);
      for (size_t path = 0; path < sum.size(); path++) sum[path] += result.terms[path];
    }
    sums[line] = sum;
    out.y.write(line * line_length, values);
    out.dw.write(line * line_length, gradients);
  });

  for (int64_t i = 0; i < in.scale.count(); i++) {
    const auto total = [&](size_t path) {
      double sum = 0;
      for (int64_t line = 0; line < lines_a_scale; line++)
        sum += sums[i * lines_a_scale + line][path];
      return static_cast<Real>(sum);
    };
    const bool live = in.scale.value(i) > options.eps;
    out.dscale.set_value(i, live ? static_cast<float>(total(0) + total(1)) : 0);
    if (has_offset) out.doffset.set_value(i, static_cast<float>(total(2) + total(3)));
  }
}

template <typename Options>
Autograd in_both_precisions(const QatInputs& in, const Options& options, int64_t line_length) {
  const auto wide = [](const Array& array) { return Array(HQ_F32, array.shape()); };
  Autograd result{{wide(in.weight), wide(in.weight), wide(in.scale), wide(in.offset)},
                  reference::qat_outputs_for(in)};
  differentiate<double>(in, options, line_length, result.truth);
  differentiate<float>(in, options, line_length, result.baseline);
  return result;
}

constexpr double kSmall = 0x1p-8;

struct Errors {
  static Errors of(const Array& found, const Array& truth) {
    constexpr int64_t kPiece = 1 << 13;
    const int64_t count = truth.count();
    std::vector<Errors> pieces(reference::ceil_div(count, kPiece));
    reference::parallel_for(std::ssize(pieces), kPiece, [&](int64_t piece) {
      const int64_t length = std::min(kPiece, count - piece * kPiece);
      const std::vector<float> values = found.values(piece * kPiece, length);
      const std::vector<float> truths = truth.values(piece * kPiece, length);
      Errors errors;
      for (int64_t i = 0; i < length; i++) errors = errors + of(values[i], truths[i]);
      pieces[piece] = errors;
    });
    return std::accumulate(pieces.begin(), pieces.end(), Errors());
  }

  // A NaN counts as an error among the small values, and spoils the sums among the large ones.
  static Errors of(double found, double truth) {
    const double error = std::fabs(found - truth);
    if (std::fabs(truth) < kSmall) return {.small_errors = error <= 0x1p-16 ? 0.0 : 1.0};
    const double relative = error / std::fabs(truth);
    return {relative, relative, error * error, 1};
  }

  Errors operator+(const Errors& other) const {
    return {std::max(largest_relative, other.largest_relative), relatives + other.relatives,
            squares + other.squares, large_values + other.large_values,
            small_errors + other.small_errors};
  }

  double mean_relative() const { return relatives / std::max(large_values, 1.0); }
  double rms() const { return std::sqrt(squares / std::max(large_values, 1.0)); }

  double largest_relative = 0;
  double relatives = 0;
  double squares = 0;
  double large_values = 0;
  double small_errors = 0;
};

}  // namespace

Autograd autograd(const QatInputs& in, const SymmetricOptions& options) {
  return in_both_precisions(in, options, in.weight.columns());
}

Autograd autograd(const QatInputs& in, const AsymmetricOptions& options) {
  return in_both_precisions(in, options, options.group_size);
}

const Array& output_named(const QatOutputs& outputs, const std::string& name) {
  const std::map<std::string, const Array*> members{{"y", &outputs.y},
                                                    {"dw", &outputs.dw},
                                                    {"dscale", &outputs.dscale},
                                                    {"doffset", &outputs.doffset}};
  return *members.at(name);
}

testing::AssertionResult passes_pypto_rule(const Array& ours, const Array& truth,
                                           const Array& baseline) {
  struct Limit {
    const char* measure;
    double found;
    double allowed;
  };
  const Errors our = Errors::of(ours, truth);
  const Errors their = Errors::of(baseline, truth);
  const Limit limits[] = {
      {"largest relative error", our.largest_relative,
       2 * std::max(their.largest_relative, kSmall)},
      {"mean relative error", our.mean_relative(), 1.2 * std::max(their.mean_relative(), kSmall)},
      {"RMS error", our.rms(), 1.2 * std::max(their.rms(), kSmall)},
      {"count of errors in small values", our.small_errors, 2 * std::max(their.small_errors, 1.0)}};
  for (const auto& [measure, found, allowed] : limits) {
    if (found <= allowed) continue;
    return testing::AssertionFailure()
           << "the " << measure << " is " << found << ", over " << allowed;
  }
  return testing::AssertionSuccess();
}

}  // namespace support
