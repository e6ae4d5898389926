// The fixture for tests that run once on each built-in target:
//
//   HQ_TARGET_SUITE(Encode);
//   TEST_P(Encode, Saturates) { check(encode_case(x, HQ_E4M3)); }
#pragma once

#include <gtest/gtest.h>
#include <halquant/halquant.h>

#include <any>
#include <cstdlib>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "tests/support/case.h"
#include "tests/support/trial.h"

namespace support {

// In one test; a wrong kernel fails thousands of cases alike.
inline constexpr int kFailuresShown = 5;

// Whether `scripts/test full` has asked for the largest cases.
inline bool runs_largest_cases() { return std::getenv("HALQUANT_FULL_TESTS") != nullptr; }

std::vector<std::string> all_targets();
std::vector<std::string> cpu_targets();
std::vector<std::string> cuda_targets();
std::vector<std::string> kernels_of(const std::string& target);

// The kernels that one test sets out to reach, by their names. Define it at namespace scope:
// another test checks that every kernel belongs to a sweep.
class Sweep {
 public:
  using Includes = std::function<bool(const std::string& kernel)>;
  explicit Sweep(Includes test);
  static bool any_includes(const std::string& kernel);

  Includes includes;
};

// Names a parameterised test after its target.
inline std::string target_name(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

// A target that this machine cannot run is skipped, with the library's reason.
class TargetTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Runs the case against each guard page in turn, and compares all of its memory.
  void check(const Case& test_case);

  template <typename Cases>
  void check_each(const Cases& cases) {
    for (const Case& test_case : cases) check(test_case);
  }

  // With 1, 2 and 7 threads, which on a GPU are simply repeated runs.
  void check_with_each_thread_count(const Case& test_case);

  // For large cases: against one guard page, and sharing the inputs that they have in common.
  void check_once(const std::vector<Case>& cases);

  // Runs a prepared trial, and compares its outputs.
  void check(Trial& trial);

  // Expects the checks so far to have run each of this target's kernels in the sweep.
  void expect_all_reached(const Sweep& sweep) const;

  // Keeps a costly value while the same test runs on the other targets. CTest gives each test a
  // process of its own, unless its name ends in AtFullSize.
  template <typename Make>
  auto once_for_all_targets(const Make& make) {
    return std::any_cast<decltype(make())>(remembered([&] { return std::any(make()); }));
  }

  hq_context context = HQ_CONTEXT_INIT;

 private:
  static const std::any& remembered(const std::function<std::any()>& make);
  void report(const std::string& faults);

  std::set<std::string> kernels_reached_;
  int failures_ = 0;
};

}  // namespace support

// NOLINTBEGIN(bugprone-macro-parentheses): Suite names a class.
#define HQ_INSTANTIATE_ON(Suite, targets)               \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(targets), support::target_name)

#define HQ_TARGET_SUITE(Suite)                 \
  class Suite : public support::TargetTest {}; \
  HQ_INSTANTIATE_ON(Suite, support::all_targets())
// NOLINTEND(bugprone-macro-parentheses)
