// Neither threads nor the caller's floating-point mode may change a byte.
#include <algorithm>
#include <thread>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"
#include "tests/support/small_block_inputs.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;

// Large enough to be shared out among four threads.
const Shape kLarge{272, 1056};

class Threads : public TargetTest {};
HQ_INSTANTIATE_ON(Threads, cpu_targets());
HQ_TARGET_SUITE(Callers);

// The most workers that an executor was asked for, and how it runs them.
struct Executor {
  enum class Manner { kOnlyOne, kOneAfterAnother, kOwnThreads };

  static void run(void* state, int32_t workers, void (*work)(void*), void* argument) {
    Executor& self = *static_cast<Executor*>(state);
    self.most_workers = std::max(self.most_workers, workers);
    std::vector<std::jthread> threads;
    for (int32_t i = 0; i < (self.manner == Manner::kOnlyOne ? 1 : workers); i++) {
      if (self.manner == Manner::kOwnThreads) {
        threads.emplace_back(work, argument);
      } else {
        work(argument);
      }
    }
  }

  Manner manner;
  int32_t most_workers = 0;
};

TEST_P(Threads, AnyCountGivesTheSameBytes) {
  for (const Shape& shape : {Shape{1040, 1056}, {3, 201, 1001}, {3, 200001}}) {
    for (const Case& test_case : every_operator(HQ_BF16, shape)) {
      Trial trial(context, Case());
      for (const int64_t threads : {1, 2, 3, 7, 64}) {
        trial.context.threads = threads;
        trial.load(test_case);
        check(trial);
      }
    }
  }
}

TEST_P(Threads, TheCallersExecutorDoesTheWork) {
  using enum Executor::Manner;
  for (const Case& test_case : every_operator(HQ_F16, kLarge)) {
    for (const Executor::Manner manner : {kOnlyOne, kOneAfterAnother, kOwnThreads}) {
      Executor executor{manner};
      context.threads = 3;
      context.executor = Executor::run;
      context.executor_state = &executor;
      check_once({test_case});
      EXPECT_GE(executor.most_workers, 2) << to_string(test_case);
      EXPECT_LE(executor.most_workers, 3) << to_string(test_case);
    }
  }
}

TEST_P(Callers, MayCallAtTheSameTime) {
  const std::vector<Case> cases = every_operator(HQ_BF16, kLarge);
  std::vector<std::unique_ptr<Trial>> trials;
  trials.reserve(cases.size());
  for (const Case& test_case : cases) trials.push_back(std::make_unique<Trial>(context, test_case));
  for (int round = 0; round < 5; round++) {
    std::vector<std::jthread> callers;
    for (size_t i = 0; i < cases.size(); i++) trials[i]->load(cases[i]);
    callers.reserve(trials.size());
    for (const auto& trial : trials) callers.emplace_back([&trial] { trial->run(); });
    callers.clear();
    for (const auto& trial : trials) ASSERT_EQ(trial->faults(), "");
  }
}

// Each unusual mode: subnormals flushed, then the three other roundings.
#if defined(__x86_64__)
constexpr unsigned kModes[] = {_MM_MASK_MASK | 0x8040, _MM_MASK_MASK | _MM_ROUND_UP,
                               _MM_MASK_MASK | _MM_ROUND_DOWN,
                               _MM_MASK_MASK | _MM_ROUND_TOWARD_ZERO};
unsigned current_mode() { return _mm_getcsr() & ~_MM_EXCEPT_MASK; }
void set_mode(unsigned mode) { _mm_setcsr(mode); }
#else
// The first also asks for default NaNs and the alternative half precision.
constexpr unsigned kModes[] = {7 << 24, 1 << 22, 2 << 22, 3 << 22};
unsigned current_mode() { return __builtin_aarch64_get_fpcr(); }
void set_mode(unsigned mode) { __builtin_aarch64_set_fpcr(mode); }
#endif

// The mode holds for the call alone: the reference needs the default one.
Case in_mode(Case test_case, unsigned mode) {
  test_case.label += " in floating-point mode " + std::to_string(mode);
  test_case.call = [call = test_case.call, mode](const hq_context* context,
                                                 const Tensors& tensors) {
    const unsigned usual = current_mode();
    set_mode(mode);
    const hq_status status = call(context, tensors);
    const unsigned left_behind = current_mode();
    set_mode(usual);
    EXPECT_EQ(left_behind, mode) << "the caller's mode must be restored";
    return status;
  };
  return test_case;
}

std::vector<Case> cases_with_subnormals(const Shape& shape) {
  std::vector<Case> cases;
  for (const hq_dtype dtype : kFloatTypes) {
    const Array x = mixed_blocks(dtype, shape, kBlock1x128);
    hq_quantize_options options = quantize_options(kBlock1x128);
    cases.push_back(quantize_case(x, options));
    options.amax_floor = 1e-40F;
    cases.push_back(quantize_case(x, options));
    cases.push_back(quantize_case(x, quantize_options(kBlock1x128, HQ_RULE_MULTIPLY)));
    cases.push_back(encode_case(x, HQ_INT8));
    cases.push_back(dequantize_case(random_quantized(HQ_E4M3, shape, kWholeRow), kWholeRow, dtype));
    cases.push_back(given_scale_case(x, 1e-40F, HQ_E5M2));
    cases.push_back(
        global_scale_case(Array::filled(dtype, shape, dtype == HQ_F16 ? 1e-6F : 1e-39F)));
    const hq_quantize_options small = small_block_options(dtype == HQ_F32   ? HQ_NVFP4
                                                          : dtype == HQ_F16 ? HQ_INT4
                                                                            : HQ_MXFP4);
    const Shape even = shape_that_fits(shape, small.format);
    cases.push_back(small_block_case(mixed_blocks(dtype, even, small.block), small, 3e38F));
    cases.push_back(
        small_block_dequantize_case(random_small_blocks(small, even, dtype), small, dtype, 3e38F));
    // Narrowing this limit rounds.
    const Array pairs = mixed_blocks(dtype, {shape[0], shape[1] / 2 * 2}, kBlock1x128);
    cases.push_back(
        swiglu(pairs, dtype == HQ_F16 ? 0.3F : 1e-39F).into({quantize_options(kBlock1x128)}));
    if (dtype == HQ_BF16) {
      cases.push_back(
          rms_norm(with_residual(x), {.epsilon = 1e-40F}).into({quantize_options(kWholeRow)}));
    }
    if (dtype == HQ_F32) std::ranges::move(static_operators_on(x), std::back_inserter(cases));
  }
  return cases;
}

TEST_P(Callers, FloatingPointModeChangesNothing) {
  // The large shape comes first, so that threads which the library starts inherit the mode.
  for (const Shape& shape : {kLarge, {67, 131}}) {
    for (const Case& test_case : cases_with_subnormals(shape)) {
      for (const unsigned mode : kModes) check_once({in_mode(test_case, mode)});
    }
  }
}

TEST_P(Threads, TheExecutorsFloatingPointModeChangesNothing) {
  context.threads = 2;
  context.executor = [](void*, int32_t, void (*work)(void*), void* argument) {
    const std::jthread worker([&] {
      constexpr unsigned kMode = kModes[0] | kModes[1];
      set_mode(kMode);
      work(argument);
      EXPECT_EQ(current_mode(), kMode) << "the worker's mode must be restored";
    });
  };
  for (const Case& test_case : cases_with_subnormals(kLarge)) check_once({test_case});
}

}  // namespace
