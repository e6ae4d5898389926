// Every dynamic quantization kernel against the reference. Kernels come in classes of row length
// and alignment, so each operator is swept over both, and then no kernel may be left over.
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/matrices.h"
#include "tests/support/patterns.h"

namespace {

using namespace support;

constexpr int64_t kRowLengths[] = {1,    3,    16,   31,    32,    33,    64,    100,  127,  128,
                                   129,  256,  257,  508,   512,   1000,  1024,  2048, 2560, 4096,
                                   4100, 7168, 8192, 16384, 16400, 32768, 40000, 70001};

// Enough rows for every character of block, and for more than one tile where that is affordable.
Shape shape_for(const Matrix& matrix, hq_block block) {
  if (block.rows > 1 && matrix.columns <= 2560) return matrix.with_rows(131);
  if (matrix.columns <= 512) return {67, matrix.columns};
  const bool few_blocks = block.columns == HQ_WHOLE_ROW;
  return {few_blocks ? kBlockCharacters : 3, matrix.columns};
}

Sweep dynamic_kernels_for(const std::string& dtype) {
  return Sweep([word = "_" + dtype + "_"](const std::string& kernel) {
    const bool is_dynamic = kernel.starts_with("encode_") || kernel.starts_with("quantize_") ||
                            kernel.starts_with("dequantize_");
    return is_dynamic && kernel.find(word) != std::string::npos;
  });
}

const std::map<hq_dtype, Sweep> kSweeps{{HQ_F32, dynamic_kernels_for("f32")},
                                        {HQ_F16, dynamic_kernels_for("f16")},
                                        {HQ_BF16, dynamic_kernels_for("bf16")}};

class Kernels : public TargetTest {
 protected:
  void sweep(hq_dtype dtype) {
    for (const Matrix& matrix : swept_matrices(kRowLengths)) {
      sweep_encode(matrix, dtype);
      for (const hq_block block : kBlocks) {
        sweep_quantize(matrix, dtype, block);
        sweep_dequantize(matrix, dtype, block);
        if (block.columns != HQ_WHOLE_ROW) sweep_blockwise(matrix, dtype, block);
      }
    }
    expect_all_reached(kSweeps.at(dtype));
  }

 private:
  void sweep_quantize(const Matrix& matrix, hq_dtype dtype, hq_block block) {
    const Array x = mixed_blocks(dtype, shape_for(matrix, block), block, seed_++);
    for (const hq_quantize_options& options : every_format_and_rule(block)) {
      check(quantize_case(x, options).with_row_gap(matrix.gap));
    }
  }

  void sweep_dequantize(const Matrix& matrix, hq_dtype dtype, hq_block block) {
    const Shape shape = shape_for(matrix, block);
    for (const hq_dtype format : formats_for(block)) {
      std::vector inputs{random_quantized(format, shape, block)};
      if (block.rows == 1 && block.columns == 128) inputs.push_back(random_packed(format, shape));
      for (const auto& in : inputs)
        check(dequantize_case(in, block, dtype).with_row_gap(matrix.gap));
    }
  }

  void sweep_encode(const Matrix& matrix, hq_dtype dtype) {
    const Array x = mixed_blocks(dtype, shape_for(matrix, kBlock1x128), kBlock1x128, seed_++);
    for (const hq_dtype format : kFormats) check(encode_case(x, format).with_row_gap(matrix.gap));
  }

  void sweep_blockwise(const Matrix& matrix, hq_dtype dtype, hq_block block) {
    if (matrix.columns > 1024 && matrix.columns != 4100) return;
    const Array x = mixed_blocks(dtype, matrix.with_rows(131), block, seed_++);
    for (const hq_dtype format : formats_for(block)) {
      halquant::BlockwiseOptions base;
      base.quant_method = block;
      base.output_type = format;
      // A few settings for each matrix, in rotation: all of them would take minutes.
      const std::vector<BlockwiseOptions> settings = every_flag_setting(base);
      for (size_t i = rotation_++ % 5; i < settings.size(); i += 5) {
        check(blockwise_case(x, settings[i]).with_row_gap(matrix.gap));
      }
    }
  }

  uint64_t seed_ = 0;
  size_t rotation_ = 0;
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
