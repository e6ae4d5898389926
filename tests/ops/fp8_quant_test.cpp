// TileOPs' operator, with its upstream cases.
#include "tests/support/accuracy.h"
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/outputs.h"
#include "tests/support/patterns.h"

namespace {

using namespace support;

HQ_TARGET_SUITE(Fp8Quant);

TEST_P(Fp8Quant, DescribesAndFillsItsOutputs) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const Shape& shape : {Shape{100}, {40, 64}, {2, 9, 3, 129}, {3, 0}, {0, 64}}) {
      const Case test_case = fp8_quant_case(mixed_blocks(dtype, shape, kWholeRow));
      expect_outputs_described(test_case, context.device, [](const hq_tensor* x, Tensors& out) {
        return hq_fp8_quant_outputs(x, &out["scales"], &out["codes"]);
      });
      check(test_case);
    }
  }
}

TEST_P(Fp8Quant, ZerosGetTheScaleOfTheFloor) {
  check(fp8_quant_case(Array::filled(HQ_BF16, {3, 64}, 0))
            .with_values("scales", Array::filled(HQ_F32, {3}, 1e-4F / 448)));
}

TEST_P(Fp8Quant, PassesTheTileOpsCases) {
  const std::pair<hq_dtype, Shape> upstream[] = {{HQ_F16, {1, 8192, 1, 64}},
                                                 {HQ_BF16, {1, 8192, 1, 64}},
                                                 {HQ_F32, {1, 4096, 1, 128}},
                                                 {HQ_F32, {1, 16384, 1, 32}},
                                                 {HQ_F16, {1, 1024, 4, 64}}};
  for (const auto& [dtype, shape] : upstream) {
    const Array x = normal(dtype, shape);
    const Case test_case = fp8_quant_case(x);
    check(test_case);
    // The bytes are the reference's, so upstream's rule can be applied to those.
    const Array y = reference::dequantize(quantized_in(test_case), kWholeRow, HQ_F32);
    EXPECT_GE(cosine(x, y), 0.99) << to_string(test_case);
  }
}

}  // namespace
