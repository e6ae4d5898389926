// Each rule must be able to fail.
#include "tests/lowering/ptx/rules.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace {

using ptx::Listing;
using Words = std::vector<std::string>;

std::string kernel(const std::string& body) {
  return ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry k() {\n.reg .f32 "
         "%f<4>;\n" +
         body + "\nret;\n}\n";
}

TEST(PtxRules, CountEntries) {
  EXPECT_EQ(Listing(kernel("")).entry_count(), 1);
  EXPECT_EQ(Listing(kernel("") + kernel("")).entry_count(), 2);
  EXPECT_EQ(Listing("// .entry k").entry_count(), 0);
}

TEST(PtxRules, TellWideGlobalAccessesFromOthers) {
  for (const char* wide : {"ld.global.nc.v4.b32", "st.global.v2.b64", "@%p1 st.global.v4.f32"}) {
    EXPECT_TRUE(Listing(wide).has_128_bit_global_access()) << wide;
  }
  for (const char* other : {"ld.global.v2.b32", "st.global.v4.b16", "ld.shared.v4.b32"}) {
    EXPECT_FALSE(Listing(other).has_128_bit_global_access()) << other;
  }
}

TEST(PtxRules, FindInexactArithmetic) {
  for (const char* word :
       {"div.approx.f32", "div.full.f32", "rcp.approx.f32", "mul.rn.ftz.f32", "setp.gt.ftz.f32",
        "cvt.ftz.f32.f16", "sqrt.approx.f32", "sqrt.rz.f32", "rsqrt.approx.f32"}) {
    EXPECT_EQ(Listing(kernel(word)).inexact_instructions(), Words{word});
  }
  EXPECT_EQ(Listing("div.rn.f32 a; sqrt.rn.f32 b; // div.full.f32").inexact_instructions(),
            Words());
}

TEST(PtxRules, FindContractions) {
  for (const char* word : {"fma.rn.f32", "mad.rn.f32", "fma.rn.bf16x2", "mul.f32", "mul.f16x2"}) {
    EXPECT_EQ(Listing(std::string("{") + word + " a, b;}").contractions(), Words{word});
  }
  EXPECT_EQ(Listing("mul.rn.f32 a; add.f32 b; mad.lo.s32 c; mul.wide.s32 d;").contractions(),
            Words());
}

TEST(PtxRules, AllowOnlyTheTwoStepsOfADivision) {
  const auto contractions = [](const std::string& rest) {
    return Listing("{ .reg .f32 division; neg.f32 division, %f1; " + rest).contractions();
  };
  EXPECT_EQ(contractions("fma.rn.f32 %f4, %f2, %f3, division; }"), Words());
  EXPECT_EQ(contractions("fma.rn.f32 %f4, division, %f2, %f3; }"), Words());
  for (const char* other :
       {"fma.rn.f32 %f4, %f2, division, %f3; }", "fma.rn.f32 %f4, %f1, %f2, %f3; }",
        "fma.rn.f32 %f4, division, %f2, %f3; } fma.rn.f32 %f4, %f1, %f2, %f3;"}) {
    EXPECT_EQ(contractions(other), Words{"fma.rn.f32"}) << other;
  }
  EXPECT_EQ(contractions("fma.rz.f32 %f4, %f2, %f3, division; }"), Words{"fma.rz.f32"});
}

TEST(PtxRules, AllowAFusedProductOnlyIfItIsMarkedExact) {
  const auto contractions = [](const std::string& sum) {
    return Listing("{ .reg .f32 exact; mov.f32 exact, %f4; " + sum + " }").contractions();
  };
  EXPECT_EQ(contractions("fma.rn.f32 %f3, %f1, exact, %f2;"), Words());
  EXPECT_EQ(contractions("fma.rn.f32 %f3, %f1, %f2, exact;"), Words{"fma.rn.f32"});
  EXPECT_EQ(contractions("fma.rn.f32 %f3, %f1, tested, %f2;"), Words{"fma.rn.f32"});
}

TEST(PtxRules, AllowAFusedPairOnlyWithANeutralOperand) {
  const auto contractions = [](const std::string& number, const std::string& operands) {
    return Listing("mov.b32 neutral, " + number + "; fma.rn.bf16x2 %r1, %r2, " + operands)
        .contractions();
  };
  EXPECT_EQ(contractions("0x3F803F80", "neutral, %r3;"), Words());
  EXPECT_EQ(contractions("0x80008000", "%r3, neutral;"), Words());
  EXPECT_EQ(contractions("0x3F803F80", "%r3, neutral;"), Words{"fma.rn.bf16x2"});
}

TEST(PtxRules, FindAPathThatDoesNotWait) {
  const std::string wait = "griddepcontrol.wait;\n";
  const std::string load = "ld.global.b32 %r1, [%rd1];\n";
  const auto skippable = [](const std::string& code) {
    return "@%p1 bra $L__1;\n" + code + "$L__1:\n";
  };
  EXPECT_TRUE(ptx::always_waits_first(kernel(wait + load)));
  EXPECT_TRUE(ptx::always_waits_first(kernel(skippable(wait + load) + wait + load)));
  EXPECT_FALSE(ptx::always_waits_first(kernel(load + wait)));
  EXPECT_FALSE(ptx::always_waits_first(kernel(skippable(load) + wait)));
  EXPECT_FALSE(ptx::always_waits_first(kernel(skippable(wait) + load)));
  EXPECT_FALSE(ptx::always_waits_first(kernel("// " + wait + load)));
}

TEST(PtxRules, FindDivisionsThatNoBranchSpares) {
  const std::string step = "{ .reg .f32 division; neg.f32 division, %f1; }\n";
  const std::string one = "div.rn.f32 %f3, %f1, %f2;\n";
  const std::string four = one + one + one + one;
  EXPECT_TRUE(Listing(step + four).divides_both_ways());
  EXPECT_TRUE(Listing(four + step).divides_both_ways());
  EXPECT_TRUE(Listing("{ .reg .f32 tested; }\n" + four).divides_both_ways());
  EXPECT_FALSE(Listing(step + one + one + one + "div.rn.f32 %f3, %f1, %f4;\n").divides_both_ways());
  EXPECT_FALSE(Listing(one + step).divides_both_ways());
  EXPECT_FALSE(Listing(step + "@%p1 bra $L__BB0_2;\n" + four).divides_both_ways());
  EXPECT_FALSE(Listing(four + "$L__BB0_2:\n" + step).divides_both_ways());
}

TEST(PtxRules, TellHardwareEncodersFromOtherConversions) {
  const Listing encoder("cvt.rn.satfinite.e4m3x2.f32 %rs1, %f1, %f2;");
  const Listing decoder("cvt.rn.f16x2.e4m3x2 %r1, %rs1;");
  EXPECT_TRUE(encoder.has_hardware_encoder("e4m3"));
  EXPECT_FALSE(encoder.has_hardware_encoder("e5m2"));
  EXPECT_FALSE(decoder.has_hardware_encoder("e4m3"));
  EXPECT_TRUE(encoder.has_hardware_fp8_conversion());
  EXPECT_TRUE(decoder.has_hardware_fp8_conversion());
  EXPECT_FALSE(Listing("cvt.rn.f16x2.f32 %r1, %f1, %f2;").has_hardware_fp8_conversion());
}

TEST(PtxRules, TellWhatAssembles) {
  const auto ptxas = ptx::find_ptxas();
  if (!ptxas) GTEST_SKIP() << "there is no ptxas";
  const std::string file = testing::TempDir() + "halquant_" + std::to_string(getpid()) + ".ptx";
  std::ofstream(file) << kernel("mul.rn.f32 %f1, %f2, %f3;");
  EXPECT_TRUE(ptx::assembles(*ptxas, file));
  std::ofstream(file) << kernel("mul.rn.f32 %f1, %f2, %undeclared;");
  EXPECT_FALSE(ptx::assembles(*ptxas, file));
  std::filesystem::remove(file);
}

}  // namespace
