// SiLU on every input of f16 and bf16, through each kind of kernel. A target may use a shorter
// formula than the reference's for these, so no input can stand in for another.
#include <cmath>

#include "tests/reference/codec.h"
#include "tests/support/fixture.h"
#include "tests/support/goldens.h"
#include "tests/support/join.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"
#include "tests/support/producer_inputs.h"

namespace {

using namespace support;

Array silu_of(const Array& gates) {
  return swiglu(side_by_side(gates, Array::filled(gates.dtype(), gates.shape(), 1))).y;
}

// As add_silu_digests() in tests/goldens/producer_goldens.py.
uint64_t digest_of(const Array& results) {
  uint64_t digest = 0xCBF29CE484222325;
  for (int64_t i = 0; i < 1 << 16; i++) {
    digest = (digest ^ (std::isnan(results.value(i)) ? 0xFFFF : results.bits(i))) * 0x100000001B3;
  }
  return digest;
}

// Each kind of fused kernel, and the producer's own before a quantizer with the same ties.
std::vector<Quantizing> quantizings_into(hq_dtype codes, float scale) {
  if (codes == HQ_INT8) return {{quantize_options(kWholeRow, HQ_RULE_DIVIDE, HQ_INT8)}};
  if (codes == HQ_E2M1X2) return {{small_block_options(HQ_NVFP4), std::nullopt, 1}};
  return {{quantize_options(kWholeRow)},
          {quantize_options(kBlock1x128)},
          by_given_scale(scale),
          {small_block_options(HQ_MXFP8)},
          {quantize_options(kWholeTensor)}};
}

class Silu : public TargetTest {
 protected:
  void check_every_input(hq_dtype dtype) {
    const Array results = silu_of(every_value(dtype));
    ASSERT_EQ(digest_of(results), read_digest(join("silu ", hq_dtype_name(dtype))))
        << "the reference is not PyTorch's";
    check_finite_results(dtype);
    check_other_results(results);
  }

 private:
  // CUDA has other kernels for rows that are not aligned.
  void check_at_each_alignment(const Case& test_case) {
    check_once({test_case});
    if (context.device.type == HQ_CUDA) check_once({test_case.with_row_gap(1)});
  }

  void check_finite_results(hq_dtype dtype) {
    for (const hq_dtype codes : {HQ_E4M3, HQ_INT8, HQ_E2M1X2}) {
      for (const auto& [scale, gates, ups] : silu_probes(dtype, codes)) {
        const std::vector<Quantizing> choices = quantizings_into(codes, scale);
        const Producer usual = swiglu(side_by_side(in_rows(gates, 1024), in_rows(ups, 1024)));
        for (const Quantizing& how : choices) check_at_each_alignment(usual.into(how));
        if (codes != HQ_E4M3) continue;
        // A row that is too long to keep is worked out twice. This limit changes no value.
        const Array wide = side_by_side(in_rows(gates, 32800), in_rows(ups, 32800));
        check_at_each_alignment(swiglu(wide, INFINITY).into(choices.front()));
      }
    }
  }

  // These spoil their block, so each has a row of its own.
  void check_other_results(const Array& results) {
    constexpr int64_t kWidth = 16;
    std::vector<uint32_t> bits;
    for (uint32_t gate = 0; gate < 1 << 16; gate++) {
      if (std::isfinite(results.value(gate))) continue;
      bits.resize(bits.size() + kWidth);
      bits.end()[-1 - gate % kWidth] = gate;
    }
    const Array gates = in_rows(Array::of_bits(results.dtype(), bits), kWidth);
    const Producer spoiled =
        swiglu(side_by_side(gates, Array::filled(gates.dtype(), gates.shape(), 1)));
    for (const Quantizing& how : quantizings_of_each_kernel())
      check_at_each_alignment(spoiled.into(how));
  }
};

HQ_INSTANTIATE_ON(Silu, all_targets());

TEST_P(Silu, ForF16IsPyTorchsOnEveryInput) { check_every_input(HQ_F16); }
TEST_P(Silu, ForBf16IsPyTorchsOnEveryInput) { check_every_input(HQ_BF16); }

// With one value in a row, and a power of two as the largest code, the scale has all its bits.
TEST_P(Silu, ForF32IsTheReferencesToTheLastBit) {
  hq_quantize_options exactly = quantize_options(kWholeRow);
  exactly.scale_max = 4;
  constexpr int64_t kRows = 4096;
  Random random(0);
  for (const int64_t width : {16, 5}) {
    Array gates = Array::filled(HQ_F32, {kRows, width}, 0);
    for (int64_t row = 0; row < kRows; row++) {
      gates.set_value(row * width + row % width, random.uniform() * (row % 3 == 0 ? 100.F : 8.F));
    }
    check_once({swiglu(side_by_side(gates, normal(HQ_F32, gates.shape()))).into({exactly})});
  }
}

// Without this the tests above might pass a SiLU that is nearly right.
TEST(SiluProbes, ShowAnErrorOfOneStepEitherWay) {
  for (const hq_dtype dtype : {HQ_F16, HQ_BF16}) {
    const auto& codec = reference::Codec::of(dtype);
    const Array right = silu_of(every_value(dtype));
    for (const hq_dtype codes : {HQ_E4M3, HQ_INT8, HQ_E2M1X2}) {
      const std::vector<SiluProbes> all = silu_probes(dtype, codes);
      for (const int step : {-1, 1}) {
        std::vector<bool> shows(1 << 16);
        for (const auto& [scale, gates, ups] : all) {
          const Quantizing how = quantizings_into(codes, scale).front();
          const auto codes_with_error = [&](int error) {
            Array y(dtype, {gates.count() / 16, 16});
            for (int64_t i = 0, count = y.count(); i < count; i++) {
              const uint32_t silu = right.bits(gates.bits(i)) + (i % 16 == 0 ? 0 : error);
              const float product = codec.decode(silu & 0xFFFF) * ups.value(i);
              // Any other result would spoil its neighbours too.
              y.set_value(i, std::fabs(product) <= y.value(i - i % 16) || i % 16 == 0
                                 ? product
                                 : y.value(i - i % 16));
            }
            return quantize_case(y, how).values("codes");
          };
          const Array good = codes_with_error(0);
          const Array bad = codes_with_error(step);
          for (int64_t i = 0, count = gates.count(); i < count; i++) {
            const int64_t at = i / reference::numbers_per_element(codes);
            const uint32_t mask = codes != HQ_E2M1X2 ? 0xFF : 0xF << (i % 2 * 4);
            if (((good.bits(at) ^ bad.bits(at)) & mask) != 0) shows[gates.bits(i)] = true;
          }
        }
        for (uint32_t gate = 0; gate < 1 << 16; gate++) {
          const bool can_err =
              std::isfinite(right.value(gate)) && (step > 0 || right.value(gate) != 0);
          ASSERT_TRUE(shows[gate] || !can_err)
              << hq_dtype_name(dtype) << " " << gate << " in " << hq_dtype_name(codes);
        }
      }
    }
  }
}

}  // namespace
