// Any call either gives the reference's bytes, or is refused and writes nothing.
//
// Call n is drawn from the seed n. HALQUANT_PROPERTY_CALLS and HALQUANT_PROPERTY_SEED give the
// number of calls and the first seed, for a long run or to repeat one failure.
#include <cstdlib>
#include <limits>

#include "tests/support/fixture.h"
#include "tests/support/random_cases.h"

namespace {

using namespace support;

int64_t setting(const char* variable, int64_t by_default) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoll(text) : by_default;
}

// Makes a tensor with elements impossible, in one of several ways.
void spoil(hq_tensor& tensor, Random& random) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  const int64_t dim = random.below(tensor.rank);
  switch (random.below(tensor.rank > 0 ? 7 : 4)) {
    case 0:
      tensor.data = nullptr;
      break;
    case 1:
      tensor.dtype = static_cast<hq_dtype>(random.bits() | 64);
      break;
    case 2:
      tensor.rank = static_cast<int32_t>(random.bits() | 16);
      break;
    case 3:
      tensor.device.type = static_cast<hq_device_type>(random.bits() | 64);
      break;
    case 4:
      tensor.sizes[dim] = -(int64_t{1} << random.below(63));
      break;
    case 5:
      tensor.sizes[dim] = kHuge - random.below(3);
      tensor.strides[dim] = 2;
      break;
    default:
      tensor.sizes[dim] = std::max<int64_t>(tensor.sizes[dim], 3);
      tensor.strides[dim] = random.below(2) == 0 ? kHuge : -kHuge - 1;
  }
}

HQ_TARGET_SUITE(Property);

TEST_P(Property, ACallIsRightOrRefused) {
  const int64_t first = setting("HALQUANT_PROPERTY_SEED", 0);
  const int64_t calls = setting("HALQUANT_PROPERTY_CALLS", 4000);
  for (int64_t seed = first; seed < first + calls && !HasFailure(); seed++) {
    SCOPED_TRACE("HALQUANT_PROPERTY_SEED=" + std::to_string(seed));
    Random random(seed);
    const Case drawn = random_case(random);
    Trial trial(context, drawn, random.below(2) == 0 ? Edge::kEnd : Edge::kStart);
    trial.context.threads = random.below(4);
    const Operand& victim = drawn.operands[random.below(std::ssize(drawn.operands))];
    if (random.below(8) > 0 || victim.values.count() == 0) {
      check(trial);
    } else {
      spoil(trial.tensors.at(victim.name), random);
      EXPECT_NE(trial.run(), HQ_OK) << trial.description();
      EXPECT_NE(std::string(hq_last_error()).find(victim.name), std::string::npos)
          << hq_last_error();
      EXPECT_TRUE(trial.outputs_untouched()) << trial.description();
    }
    EXPECT_TRUE(trial.inputs_untouched()) << trial.description();
  }
}

}  // namespace
