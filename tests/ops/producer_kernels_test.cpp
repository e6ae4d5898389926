// Every kernel of quantize_rms_norm and quantize_swiglu against the reference, swept over row
// lengths and alignments.
#include <algorithm>

#include "tests/support/fixture.h"
#include "tests/support/matrices.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"

namespace {

using namespace support;

constexpr int64_t kRowLengths[] = {1,    31,   64,   100,  128,   129,   256,   512,  1000,
                                   2048, 4096, 4100, 7168, 16384, 16400, 32768, 33000};

Sweep kernels_for(const std::string& dtype) {
  return Sweep([input = "_" + dtype + "_to_"](const std::string& kernel) {
    const bool is_norm = kernel.starts_with("rms_norm_") && !kernel.starts_with("rms_norm_quant_");
    return (is_norm || kernel.starts_with("swiglu_")) && kernel.find(input) != std::string::npos;
  });
}

const std::map<hq_dtype, Sweep> kSweeps{
    {HQ_F32, kernels_for("f32")}, {HQ_F16, kernels_for("f16")}, {HQ_BF16, kernels_for("bf16")}};

class ProducerKernels : public TargetTest {
 protected:
  // Each matrix has a few thousand elements, or two rows.
  void sweep(hq_dtype dtype) {
    dtype_ = dtype;
    for (const Matrix& matrix : swept_matrices(kRowLengths)) {
      // Long rows are costly, and only CUDA has kernels for aligned ones.
      const bool has_own_kernels =
          matrix.multiple == 1 || (matrix.multiple == 16 && context.device.type == HQ_CUDA);
      if (matrix.columns > 2048 && !has_own_kernels) continue;
      const int64_t rows = std::clamp<int64_t>(4096 / matrix.columns, 2, 35);
      for (const Quantizing& how : quantizings_of_each_kernel()) {
        if (dtype == HQ_F32 && how.is_fused(HQ_F16)) continue;
        Shape shape = shape_that_fits({rows, matrix.columns}, how.options.format);
        // Aligned 4-bit codes take twice the columns.
        if (how.options.format == HQ_NVFP4 && matrix.multiple == 16 && matrix.gap == 0)
          shape[1] = reference::round_up(shape[1], 32);
        check(some_norm(shape).into(with_any_rule(how)).with_row_gap(matrix.gap));
        check(some_swiglu(shape).into(with_any_rule(how)).with_row_gap(matrix.gap));
      }
    }
    expect_all_reached(kSweeps.at(dtype));
  }

 private:
  // What is only an argument of a kernel is drawn anew for each case.
  bool once_in(int64_t times) { return random_.below(times) == 0; }

  Quantizing with_any_rule(Quantizing how) {
    const hq_format format = how.options.format;
    if (!how.scale && format != HQ_NVFP4)
      how.options.rule = (format == HQ_MXFP8 ? kMxRules : kRules)[random_.below(3)];
    if (reference::has_small_blocks(format) && once_in(2))
      how.options.scale_layout = HQ_SCALES_SWIZZLED;
    return how;
  }

  // One odd value spoils a row of the norm, so only a matrix of many rows can spare them.
  Array values(const Shape& shape) {
    if (shape[0] >= kBlockCharacters && once_in(2))
      return mixed_blocks(dtype_, shape, kWholeRow, seed_++);
    return pooled_normal(dtype_, shape);
  }

  // Copying from a pool is quick under an emulator.
  Array pooled_normal(hq_dtype dtype, const Shape& shape) {
    Array& pool = pools_[dtype];
    if (pool.count() == 0) pool = normal(dtype, {1 << 18});
    const Array result(dtype, shape);
    const int64_t bytes = reference::element_bytes(dtype);
    const int64_t first = random_.below(pool.count() - result.count());
    std::copy_n(pool.data() + first * bytes, result.count() * bytes, result.data());
    return result;
  }

  Producer some_norm(const Shape& shape) {
    const hq_dtype gamma = once_in(2) ? HQ_F32 : dtype_;
    NormInputs in{values(shape), pooled_normal(gamma, {shape[1]})};
    if (!once_in(3)) in.residual = values(shape);
    return rms_norm(in, {.gamma_offset = once_in(3) ? 1.F : 0.F, .returns_y = once_in(2)});
  }

  Producer some_swiglu(const Shape& shape) {
    const Array x = values({shape[0], 2 * shape[1]});
    return once_in(3) ? swiglu(x, 1.3F) : swiglu(x);
  }

  hq_dtype dtype_ = HQ_F32;
  std::map<hq_dtype, Array> pools_;
  uint64_t seed_ = 0;
  Random random_{0};
};

HQ_INSTANTIATE_ON(ProducerKernels, all_targets());

TEST_P(ProducerKernels, AllForF32MatchTheReference) { sweep(HQ_F32); }
TEST_P(ProducerKernels, AllForF16MatchTheReference) { sweep(HQ_F16); }
TEST_P(ProducerKernels, AllForBf16MatchTheReference) { sweep(HQ_BF16); }

}  // namespace
