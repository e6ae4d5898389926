// The generated PTX, checked with no GPU.
#include <unistd.h>

#include <fstream>
#include <set>

#include "runtime/src/cuda/variants.h"
#include "tests/lowering/ptx/rules.h"
#include "tests/reference/parallel.h"
#include "tests/support/fixture.h"

namespace {

using ptx::Listing;
using Names = std::vector<std::string>;

constexpr const char* kOldest = "cuda_sm80";  // the one without FP8 instructions

class Ptx : public testing::TestWithParam<std::string> {
 protected:
  // A later target shares the oldest one's kernel where its own would be the same.
  static std::filesystem::path file_of(const std::string& kernel) {
    const std::filesystem::path folder = HALQUANT_KERNEL_DIR;
    const std::filesystem::path own = folder / GetParam() / (kernel + ".ptx");
    return exists(own) ? own : folder / kOldest / own.filename();
  }

  static void expect_of_each(const std::function<bool(const std::string&, const Listing&)>& holds) {
    Names offenders = support::kernels_of(GetParam());
    ASSERT_FALSE(offenders.empty());
    std::erase_if(offenders, [&](const std::string& kernel) {
      return holds(kernel, Listing(ptx::read_text(file_of(kernel))));
    });
    EXPECT_EQ(offenders, Names());
  }
};

HQ_INSTANTIATE_ON(Ptx, support::cuda_targets());

TEST_P(Ptx, Assembles) {
  const auto ptxas = ptx::find_ptxas();
  if (!ptxas) GTEST_SKIP() << "there is no ptxas";
  Names kernels = support::kernels_of(GetParam());
  for (const std::string& kernel : kernels) ASSERT_TRUE(exists(file_of(kernel))) << file_of(kernel);
  // A shared one is assembled for its owner.
  std::erase_if(kernels, [](const std::string& kernel) {
    return file_of(kernel).parent_path().filename() != GetParam();
  });
  ASSERT_FALSE(kernels.empty());
  constexpr int64_t kWorthAThread = 1 << 20;
  reference::parallel_for(std::ssize(kernels), kWorthAThread, [&](int64_t i) {
    EXPECT_TRUE(ptx::assembles(*ptxas, file_of(kernels[i]))) << kernels[i];
  });
}

constexpr hq::cuda::Variant kWithEverything{.is_dependent = true, .is_counted = true};

// The variants' lines are the same in all kernels, so one of each family will do.
TEST_P(Ptx, AssemblesAsAVariant) {
  const auto ptxas = ptx::find_ptxas();
  if (!ptxas) GTEST_SKIP() << "there is no ptxas";
  const std::string file = testing::TempDir() + "halquant_" + std::to_string(getpid()) + ".ptx";
  std::set<std::string> families;
  for (const std::string& kernel : support::kernels_of(GetParam())) {
    const size_t input = kernel.rfind('_', kernel.rfind("_to_") - 1);
    if (!families.insert(kernel.substr(0, input)).second) continue;
    std::ofstream(file) << kWithEverything.apply_to(ptx::read_text(file_of(kernel)));
    EXPECT_TRUE(ptx::assembles(*ptxas, file)) << kernel;
  }
  std::filesystem::remove(file);
}

// Nor may it load through the cache for constants, whose loads may pass the wait.
TEST_P(Ptx, WaitsForTheKernelBeforeIt) {
  for (const std::string& kernel : support::kernels_of(GetParam())) {
    const std::string text = kWithEverything.apply_to(ptx::read_text(file_of(kernel)));
    EXPECT_TRUE(ptx::always_waits_first(text)) << kernel;
    const bool has_tables = kernel.find("hif8") != std::string::npos;
    EXPECT_TRUE(has_tables || text.find(".nc.") == std::string::npos) << kernel;
  }
}

TEST_P(Ptx, HasOneKernel) {
  expect_of_each([](const auto&, const Listing& code) { return code.entry_count() == 1; });
}

TEST_P(Ptx, Has128BitAccessesWhereAligned) {
  expect_of_each([](const std::string& kernel, const Listing& code) {
    return kernel.ends_with("_unaligned") || code.has_128_bit_global_access();
  });
}

TEST_P(Ptx, HasNoApproximation) {
  expect_of_each(
      [](const auto&, const Listing& code) { return code.inexact_instructions().empty(); });
}

TEST_P(Ptx, HasNoContraction) {
  expect_of_each([](const auto&, const Listing& code) { return code.contractions().empty(); });
}

TEST_P(Ptx, KeepsTheSlowDivisionBehindABranch) {
  expect_of_each([](const auto&, const Listing& code) { return !code.divides_both_ways(); });
}

TEST_P(Ptx, ConvertsFp8InHardwareWhereThereIsAny) {
  int encoders = 0;
  expect_of_each([&](const std::string& kernel, const Listing& code) {
    // nvfp4's scales are FP8.
    for (const auto& [format, dtype] : std::map<std::string, std::string>{
             {"e4m3", "e4m3"}, {"e5m2", "e5m2"}, {"mxfp8", "e4m3"}, {"nvfp4", "e4m3"}}) {
      if (kernel.starts_with("dequantize") || kernel.find(format) == std::string::npos) continue;
      encoders++;
      if (GetParam() != kOldest) return code.has_hardware_encoder(dtype);
    }
    return GetParam() != kOldest || !code.has_hardware_fp8_conversion();
  });
  EXPECT_GT(encoders, 0) << "no kernel's name says that it encodes FP8";
}

}  // namespace
