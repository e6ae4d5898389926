// Every dynamic quantization kernel against the reference. Kernels come in classes of row length
// and alignment, so each operator is swept over both, and then no kernel may be left over.
#include "tests/support/fixture.h"
#include "tests/support/matrices.h"
#include "tests/support/patterns.h"
#include "tests/support/small_block_inputs.h"

namespace {

using namespace support;

constexpr int64_t kRowLengths[] = {1,    3,    16,   31,    32,    33,    64,    100,  127,  128,
                                   129,  256,  257,  508,   512,   1000,  1024,  2048, 2560, 4096,
                                   4100, 7168, 8192, 16384, 16400, 32768, 40000, 70001};

// A kernel that takes blocks meets nothing new in most of the longer rows.
bool is_swept_in_blocks(const Matrix& matrix) {
  return matrix.columns <= 1024 || matrix.columns == 4100 || matrix.columns == 7168;
}

// Enough rows for every character of block, and for more than one tile where that is affordable.
Shape shape_for(const Matrix& matrix, hq_block block) {
  if (block.rows > 1) return matrix.with_rows(matrix.columns <= 1024 ? 131 : 19);
  if (matrix.columns <= 257) return {67, matrix.columns};
  const bool few_blocks = block.columns == HQ_WHOLE_ROW || matrix.columns <= 1024;
  return {few_blocks && matrix.columns <= 8192 ? kBlockCharacters : 3, matrix.columns};
}

Sweep dynamic_kernels_for(const std::string& dtype) {
  return Sweep([dtype](const std::string& kernel) {
    if (kernel.starts_with("maximum_")) return kernel.starts_with("maximum_" + dtype);
    if (kernel.starts_with("tile_maxima_")) return kernel.starts_with("tile_maxima_" + dtype);
    const bool is_dynamic = kernel.starts_with("encode_") || kernel.starts_with("quantize_") ||
                            kernel.starts_with("dequantize_");
    return is_dynamic && kernel.find("_" + dtype + "_") != std::string::npos;
  });
}

const std::map<hq_dtype, Sweep> kSweeps{{HQ_F32, dynamic_kernels_for("f32")},
                                        {HQ_F16, dynamic_kernels_for("f16")},
                                        {HQ_BF16, dynamic_kernels_for("bf16")}};

class Kernels : public TargetTest {
 protected:
  void sweep(hq_dtype dtype) {
    dtype_ = dtype;
    for (const Matrix& matrix : swept_matrices(kRowLengths)) {
      matrix_ = matrix;
      rotation_ = rotations_[matrix.multiple]++;
      sweep_f32_scales(kWholeRow);
      sweep_tensor();
      if (!is_swept_in_blocks(matrix)) continue;
      sweep_encode();
      sweep_with_transpose();
      for (const hq_block block : {kBlock1x128, kBlock128x128}) {
        sweep_f32_scales(block);
        sweep_blockwise(block);
      }
      for (const hq_format format : kByteScaleFormats) {
        hq_quantize_options options = in_rotation(every_rule_and_block(format));
        options.scale_layout = random_.below(2) == 0 ? HQ_SCALES_PLAIN : HQ_SCALES_SWIZZLED;
        sweep_small_blocks(options);
      }
      for (const hq_block block : kInt4Blocks) sweep_small_blocks(int4_options(block));
    }
    expect_all_reached(kSweeps.at(dtype));
  }

 private:
  // What is only an argument of a kernel changes from one matrix to the next of its alignment.
  template <typename Choices>
  std::ranges::range_value_t<Choices> in_rotation(const Choices& choices, size_t offset = 0) const {
    return std::begin(choices)[(rotation_ + offset) % std::size(choices)];
  }

  Array values(const Shape& shape, hq_block block) {
    return mixed_blocks(dtype_, shape, block, seed_++);
  }

  void check_with_gap(const Case& test_case) { check(test_case.with_row_gap(matrix_.gap)); }

  void sweep_f32_scales(hq_block block) {
    const Shape shape = shape_for(matrix_, block);
    const Array x = values(shape, block);
    for (const hq_dtype format : formats_for(block)) {
      check_with_gap(
          quantize_case(x, quantize_options(block, in_rotation(kRules, format), format)));
      if (matrix_.columns > 8192 && format != in_rotation(kFormats)) continue;
      const bool packed = block.rows == 1 && block.columns == 128 && (rotation_ + format) % 2 == 0;
      check_with_gap(dequantize_case(
          packed ? random_packed(format, shape) : random_quantized(format, shape, block), block,
          dtype_));
    }
  }

  void sweep_tensor() {
    const Array x = normal(dtype_, shape_for(matrix_, kBlock1x128), seed_++);
    const hq_dtype format = in_rotation(kFormats);
    check_with_gap(quantize_case(x, quantize_options(kWholeTensor, in_rotation(kRules), format)));
    if (is_swept_in_blocks(matrix_))
      check_with_gap(given_scale_case(x, 0.013F, in_rotation(kFormats, 1)));
  }

  void sweep_encode() {
    const Array x = values(shape_for(matrix_, kBlock1x128), kBlock1x128);
    for (const hq_dtype format : kFormats) check_with_gap(encode_case(x, format));
  }

  void sweep_with_transpose() {
    const Array x = normal(dtype_, shape_for(matrix_, kBlock128x128), seed_++);
    check_with_gap(
        with_transpose_case(x, quantize_options(kWholeRow, in_rotation(kRules), HQ_INT8)));
  }

  void sweep_blockwise(hq_block block) {
    const Array x = values(shape_for(matrix_, kBlock128x128), block);
    for (const hq_dtype format : formats_for(block)) {
      halquant::BlockwiseOptions base;
      base.quant_method = block;
      base.output_type = format;
      // Any one setting with a transpose, and now and then one without.
      const std::vector<BlockwiseOptions> settings = every_flag_setting(base);
      for (bool transposed = false; !transposed;) {
        const BlockwiseOptions& options = settings[random_.below(std::ssize(settings))];
        check_with_gap(blockwise_case(x, options));
        transposed = options.input_transpose != 0;
      }
    }
  }

  void sweep_small_blocks(const hq_quantize_options& options) {
    Shape shape = shape_that_fits(shape_for(matrix_, options.block), options.format);
    // Aligned 4-bit codes take twice the columns.
    if (matrix_.multiple == 16 && rotation_ % 2 == 0) shape[1] = reference::round_up(shape[1], 32);
    check_with_gap(small_block_case(values(shape, options.block), options));
    check_with_gap(small_block_dequantize_case(
        random_small_blocks(options, shape, in_rotation(kFloatTypes), seed_++), options, dtype_));
  }

  hq_dtype dtype_ = HQ_F32;
  Matrix matrix_{};
  std::map<int64_t, size_t> rotations_;
  size_t rotation_ = 0;
  uint64_t seed_ = 0;
  Random random_{0};
};

HQ_INSTANTIATE_ON(Kernels, all_targets());

// Three tests, so that they can run side by side: a GPU's driver compiles each kernel on first use.
TEST_P(Kernels, AllForF32MatchTheReference) { sweep(HQ_F32); }
TEST_P(Kernels, AllForF16MatchTheReference) { sweep(HQ_F16); }
TEST_P(Kernels, AllForBf16MatchTheReference) { sweep(HQ_BF16); }

TEST(Sweeps, LeaveNoKernelOut) {
  for (const std::string& target : all_targets()) {
    std::vector<std::string> kernels = kernels_of(target);
    std::erase_if(kernels, [](const std::string& name) { return Sweep::any_includes(name); });
    EXPECT_EQ(kernels, std::vector<std::string>())
        << "no sweep includes these kernels of " << target;
  }
}

}  // namespace
