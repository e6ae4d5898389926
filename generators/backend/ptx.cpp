#include "backend/ptx.h"

#include <array>
#include <regex>

#include "numerics/bits.h"

namespace hq::gen {
namespace {

struct Instruction {
  const char* stand_in;  // The suffix of a division, in LLVM and in PTX.
  const char* ptx;       // $1 is the result; $2 and $3 are the operands.
};

// In the order of Conversion.
constexpr std::array<Instruction, 4> kInstructions{{
    {"rz", "{ .reg .b16 p; cvt.rn.satfinite.e4m3x2.f32 p, $3, $2; cvt.u32.u16 $1, p; }"},
    {"rm", "{ .reg .b16 p; cvt.rn.satfinite.e5m2x2.f32 p, $3, $2; cvt.u32.u16 $1, p; }"},
    {"rp", "cvt.rn.bf16x2.f32 $1, $3, $2;"},
    {"rz.ftz", "{ .reg .b16 p; cvt.u16.u32 p, $2; cvt.rn.f16x2.e4m3x2 $1, p; }"},
}};

}  // namespace

Expr convert_pair(Conversion conversion, const Expr& first, const Expr& second) {
  using Halide::cast;
  std::vector<Expr> operands{first, second};
  if (conversion == Conversion::kE4m3ToF16) {
    const Expr both = from_bits(cast<uint32_t>(first) | (cast<uint32_t>(second) << 8));
    operands = {both, both};
  }
  const std::string name = std::string("llvm.nvvm.div.") +
                           kInstructions.at(static_cast<size_t>(conversion)).stand_in + ".f";
  return to_bits(marker(Halide::Float(32), name.c_str(), operands));
}

std::string finish_ptx(std::string ptx, int sm) {
  for (const Instruction& instruction : kInstructions) {
    const std::regex stand_in(std::string("div\\.") + instruction.stand_in +
                              R"(\.f32\s+([%\w]+), ([%\w]+), ([%\w]+);)");
    ptx = std::regex_replace(ptx, stand_in, instruction.ptx);
  }
  if (sm >= 89) {
    ptx = std::regex_replace(ptx, std::regex(R"(\.version [\d.]+\s+\.target sm_\d+)"),
                             ".version 8.1\n.target sm_" + std::to_string(sm));
  }
  return ptx;
}

}  // namespace hq::gen
