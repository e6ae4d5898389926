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

Sweep kernels_for(const std::string& dtype) {
  return Sweep([word = "_" + dtype + "_"](const std::string& kernel) {
    if (kernel.starts_with("total_")) return kernel.find("_to" + word) != std::string::npos;
    const bool is_swept = kernel.starts_with("rms_norm_quant_") || kernel.starts_with("affine_") ||
                          kernel.starts_with("qat_");
    return is_swept && kernel.find(word) != std::string::npos;
  });
}

const std::map<hq_dtype, Sweep> kSweeps{
    {HQ_F32, kernels_for("f32")}, {HQ_F16, kernels_for("f16")}, {HQ_BF16, kernels_for("bf16")}};

class NormAndFakeQuantKernels : public TargetTest {
 protected:
  // Each matrix has a few thousand elements, or two rows.
  void sweep(hq_dtype dtype) {
    dtype_ = dtype;
    seed_ = dtype;
    for (const Matrix& matrix : swept_matrices(kRowLengths)) {
      gap_ = matrix.gap;
      seed_++;
      const Shape shape{std::clamp<int64_t>(12288 / matrix.columns, 2, 67), matrix.columns};
      sweep_rms_norm(shape);
      sweep_affine(shape);
      sweep_symmetric_qat(shape);
      sweep_asymmetric_qat(shape);
    }
    expect_all_reached(kSweeps.at(dtype));
  }

 private:
  void sweep_rms_norm(const Shape& shape) {
    const Array x = values(shape);
    for (const hq_dtype format : kFormats) {
      const hq_dtype beta = (seed_ + format) % 5 == 0 ? 0 : f32_or(dtype_);
      const RmsNormInputs in = rms_norm_inputs(x, {f32_or(dtype_), beta, dtype_, HQ_INT8}, seed_);
      check_with_gap(std::array{rms_norm_case(in, format)});
    }
  }

  void sweep_affine(const Shape& shape) {
    const Array x = normal_with_extremes(dtype_, shape, seed_);
    const hq_dtype zero_point_dtype = kZeroPointTypes[random_.below(3)];
    for (const PerChannelOptions& options :
         {per_channel_options(0), per_channel_options(1, 0, 7)}) {
      check_with_gap(affine_cases(affine_inputs(x, options, zero_point_dtype, seed_), options));
    }
    check_with_gap(
        affine_cases({x, gradient_for(x)}, per_tensor_options(0.011F, 9, f32_or(HQ_INT32))));
  }

  void sweep_symmetric_qat(const Shape& shape) {
    const float eps = some_eps();
    const SymmetricOptions options = symmetric_options(some_bits(), eps);
    const QatInputs in = per_channel_inputs(values(shape), options, f32_or(dtype_), seed_);
    check_with_gap(qat_per_channel_cases(in, options));

    const auto per_tensor = qat_per_tensor_cases(
        per_tensor_inputs(normal(dtype_, shape), 1.7F / options.max_v, f32_or(dtype_)), options);
    check_with_gap(std::array{per_tensor[kForward]});
    check(per_tensor[kBackward]);
  }

  // The swept length is that of a group, and a row has one or three.
  void sweep_asymmetric_qat(const Shape& shape) {
    const auto size = static_cast<int32_t>(shape[1]);
    for (const int64_t groups : {1, 3}) {
      if (size > 8192 && groups != (seed_ % 2 == 0 ? 1 : 3)) continue;
      const float eps = some_eps();
      const AsymmetricOptions options = asymmetric_options(size, some_bits(), eps);
      const Array weight = values({shape[0] / groups + 1, size * groups}, {1, size});
      const hq_dtype scale = f32_or(dtype_);
      check_with_gap(qat_per_group_cases(
          per_group_inputs(weight, options, scale, f32_or(dtype_), seed_), options));
    }
  }

  template <typename Cases>
  void check_with_gap(const Cases& cases) {
    for (const Case& test_case : cases) check(test_case.with_row_gap(gap_));
  }

  // Blocks of every character, or ordinary ones in which every term matters to the sum.
  Array values(const Shape& shape, hq_block block = halquant::kWholeRow) const {
    return seed_ % 2 == 0 ? normal(dtype_, shape, seed_)
                          : mixed_blocks(dtype_, shape, block, seed_);
  }

  hq_dtype f32_or(hq_dtype dtype) { return random_.below(2) == 0 ? HQ_F32 : dtype; }
  float some_eps() { return random_.below(2) == 0 ? 0 : 1e-4F; }
  int32_t some_bits() { return 2 + static_cast<int32_t>(random_.below(7)); }

  hq_dtype dtype_ = HQ_F32;
  uint64_t seed_ = 0;
  Random random_{0};
  int64_t gap_ = 0;
};

HQ_INSTANTIATE_ON(NormAndFakeQuantKernels, all_targets());

TEST_P(NormAndFakeQuantKernels, AllForF32MatchTheReference) { sweep(HQ_F32); }
TEST_P(NormAndFakeQuantKernels, AllForF16MatchTheReference) { sweep(HQ_F16); }
TEST_P(NormAndFakeQuantKernels, AllForBf16MatchTheReference) { sweep(HQ_BF16); }

}  // namespace
