// Every kernel of RMSNorm, affine fake quantization and QAT against the reference, swept over row
// lengths and alignments.
#include <algorithm>
#include <halquant/halquant.hpp>

#include "tests/support/fixture.h"
#include "tests/support/matrices.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

constexpr int64_t kRowLengths[] = {1,   3,   16,  32,   33,   48,   64,   100,   128,  129,
                                   256, 257, 384, 1000, 2560, 4100, 7168, 16400, 70001};

Sweep kernels_named(const std::string& prefix) {
  return Sweep([prefix](const std::string& kernel) { return kernel.starts_with(prefix); });
}

const Sweep kRmsNorm = kernels_named("rms_norm_quant_");
const Sweep kAffine = kernels_named("affine_");
const Sweep kSymmetric = kernels_named("qat_symmetric_");
const Sweep kAsymmetric = kernels_named("qat_asymmetric_");
const Sweep kTotal = kernels_named("total_");

class StaticKernels : public TargetTest {
 protected:
  // Calls `test` with each dtype and matrix, and a shape of a few thousand elements or three rows.
  void sweep(const std::function<void(hq_dtype, const Shape&)>& test) {
    for (const Matrix& matrix : swept_matrices(kRowLengths)) {
      gap_ = matrix.gap;
      for (const hq_dtype dtype : kFloatTypes) {
        seed++;
        test(dtype, {std::clamp<int64_t>(16384 / matrix.columns, 3, 67), matrix.columns});
      }
    }
  }

  template <typename Cases>
  void check_with_gap(const Cases& cases) {
    for (const Case& test_case : cases) check(test_case.with_row_gap(gap_));
  }

  // Blocks of every character, or ordinary ones in which every term matters to the sum.
  Array values(hq_dtype dtype, const Shape& shape, hq_block block = halquant::kWholeRow) const {
    return seed % 2 == 0 ? normal(dtype, shape, seed) : mixed_blocks(dtype, shape, block, seed);
  }

  hq_dtype f32_or(hq_dtype dtype) { return random_.below(2) == 0 ? HQ_F32 : dtype; }
  float some_eps() { return random_.below(2) == 0 ? 0 : 1e-4F; }
  int32_t some_bits() { return 2 + static_cast<int32_t>(random_.below(7)); }

  uint64_t seed = 0;

 private:
  Random random_{0};
  int64_t gap_ = 0;
};

HQ_INSTANTIATE_ON(StaticKernels, all_targets());

TEST_P(StaticKernels, AllForRmsNormMatchTheReference) {
  sweep([&](hq_dtype dtype, const Shape& shape) {
    const Array x = values(dtype, shape);
    for (const hq_dtype format : kFormats) {
      const hq_dtype beta = (seed + format) % 5 == 0 ? 0 : f32_or(dtype);
      const RmsNormInputs in = rms_norm_inputs(x, {f32_or(dtype), beta, dtype, HQ_INT8}, seed);
      check_with_gap(std::array{rms_norm_case(in, format)});
    }
  });
  expect_all_reached(kRmsNorm);
}

TEST_P(StaticKernels, AllForAffineMatchTheReference) {
  sweep([&](hq_dtype dtype, const Shape& shape) {
    const Array x = normal_with_extremes(dtype, shape, seed);
    const hq_dtype zero_point_dtype = kZeroPointTypes[seed / 3 % 3];
    for (const PerChannelOptions& options :
         {per_channel_options(0), per_channel_options(1, 0, 7)}) {
      check_with_gap(affine_cases(affine_inputs(x, options, zero_point_dtype, seed), options));
    }
    check_with_gap(
        affine_cases({x, gradient_for(x)}, per_tensor_options(0.011F, 9, f32_or(HQ_INT32))));
  });
  expect_all_reached(kAffine);
}

TEST_P(StaticKernels, AllForSymmetricQatMatchTheReference) {
  sweep([&](hq_dtype dtype, const Shape& shape) {
    const float eps = some_eps();
    const SymmetricOptions options = symmetric_options(some_bits(), eps);
    const QatInputs in = per_channel_inputs(values(dtype, shape), options, f32_or(dtype), seed);
    check_with_gap(qat_per_channel_cases(in, options));

    const auto per_tensor = qat_per_tensor_cases(
        per_tensor_inputs(normal(dtype, shape), 1.7F / options.max_v, f32_or(dtype)), options);
    check_with_gap(std::array{per_tensor[kForward]});
    check(per_tensor[kBackward]);
  });
  expect_all_reached(kSymmetric);
  expect_all_reached(kTotal);
}

// The swept length is that of a group, and a row has one or three.
TEST_P(StaticKernels, AllForAsymmetricQatMatchTheReference) {
  sweep([&](hq_dtype dtype, const Shape& shape) {
    const auto size = static_cast<int32_t>(shape[1]);
    for (const int64_t groups : {1, 3}) {
      const float eps = some_eps();
      const AsymmetricOptions options = asymmetric_options(size, some_bits(), eps);
      const Array weight = values(dtype, {shape[0] / groups + 1, size * groups}, {1, size});
      const hq_dtype scale = f32_or(dtype);
      check_with_gap(qat_per_group_cases(
          per_group_inputs(weight, options, scale, f32_or(dtype), seed), options));
    }
  });
  expect_all_reached(kAsymmetric);
}

}  // namespace
