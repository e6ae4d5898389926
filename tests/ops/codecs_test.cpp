// The 8-bit codecs. Encoding through hq_encode; decoding and narrowing through hq_dequantize.
#include <cmath>

#include "tests/reference/codec.h"
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"

namespace {

using namespace support;

class Codecs : public TargetTest {
 protected:
  // As one aligned row and as a misaligned one, which are different kernels.
  void check_encode(const Array& values, hq_dtype format) {
    const int64_t count = values.count();
    const Array x = values.reshaped({1, count}).padded(1, reference::round_up(count, 16), 0);
    const Case aligned = encode_case(x, format);
    check(aligned);
    check(aligned.with_slack("x", 1));
  }

  void check_narrowing(const Array& values, hq_dtype dtype) {
    for (const int64_t columns : {1, 16}) {
      const Array ones = Array::filled(HQ_E4M3, {values.count(), columns}, 1);
      check(dequantize_case({ones, values}, kWholeRow, dtype));
    }
  }
};

HQ_INSTANTIATE_ON(Codecs, all_targets());

// Zeros, subnormals, the largest floats, infinities, and NaNs with payloads at either end.
Array f32_extremes() {
  std::vector<uint32_t> bits;
  for (const uint32_t magnitude : {0x0, 0x1, 0x7FFFFF, 0x800000, 0x7F7FFFFF, 0x7F800000, 0x7F800001,
                                   0x7F80FFFF, 0x7FC00000, 0x7FFF8000, 0x7FFFFFFF}) {
    bits.insert(bits.end(), {magnitude, magnitude | 0x80000000});
  }
  return Array::of_bits(HQ_F32, bits);
}

TEST_P(Codecs, EncodeEvery16BitInput) {
  for (const hq_dtype format : kFormats) {
    check_encode(every_value(HQ_F16), format);
    check_encode(every_value(HQ_BF16), format);
  }
}

TEST_P(Codecs, EncodeEveryF32TieAndItsNeighbours) {
  for (const hq_dtype format : kFormats) check_encode(around_ties(format), format);
}

TEST_P(Codecs, EncodeSaturatesAndKeepsNan) {
  for (const hq_dtype format : kFormats) check_encode(f32_extremes(), format);
}

TEST_P(Codecs, EncodeAScalar) { check(encode_case(Array::filled(HQ_F32, {}, 3), HQ_HIF8)); }

TEST_P(Codecs, EncodeRandomF32) {
  for (const hq_dtype format : kFormats) check_encode(random_bits(HQ_F32, {1 << 20}), format);
}

// The quantizing kernels have encoders of their own, which may assume a bounded input. A row that
// holds the format's largest value has the scale 1, and so shows them bare.
TEST_P(Codecs, QuantizeAtScaleOneEncodesEveryValueInRange) {
  for (const hq_block block : kBlocks) {
    for (hq_quantize_options options : every_format_and_rule(block)) {
      options.scale_max = reference::Codec::of(options.format).largest();
      for (const Array& values :
           {every_value(HQ_F16), every_value(HQ_BF16), around_ties(options.format)}) {
        std::vector<float> row_major;
        for (int64_t i = 0, count = values.count(); i < count; i++) {
          if (row_major.size() % 128 == 0) row_major.push_back(options.scale_max);
          if (std::fabs(values.value(i)) <= options.scale_max) row_major.push_back(values.value(i));
        }
        const int64_t rows = reference::ceil_div(std::ssize(row_major), 128);
        row_major.resize(rows * 128);
        check(quantize_case(Array::of_values(values.dtype(), row_major).reshaped({rows, 128}),
                            options));
      }
    }
  }
}

TEST_P(Codecs, DecodeEveryCode) {
  for (const hq_dtype format : kFormats) {
    for (const hq_dtype dtype : kFloatTypes) {
      const Case aligned =
          dequantize_case({every_value(format).reshaped({1, 256}), Array::of_values(HQ_F32, {1})},
                          kWholeRow, dtype);
      check(aligned);
      check(aligned.with_slack("codes", 1));
    }
  }
}

// The ties include those among the subnormals and the one at which rounding overflows.
TEST_P(Codecs, NarrowEveryTieAndItsNeighbours) {
  for (const hq_dtype dtype : {HQ_F16, HQ_BF16}) check_narrowing(around_ties(dtype), dtype);
}

TEST_P(Codecs, NarrowExtremesAndKeepNanANan) {
  for (const hq_dtype dtype : kFloatTypes) check_narrowing(f32_extremes(), dtype);
}

TEST_P(Codecs, E4m3SaturatesUsesItsTopExponentAndTiesToEven) {
  for (const hq_dtype dtype : kFloatTypes) {
    check(encode_case(Array::of_values(dtype, {500, 256, 1.0625F}), HQ_E4M3)
              .with_values("codes", Array::of_bits(HQ_E4M3, {0x7E, 0x78, 0x38})));
  }
}

}  // namespace
