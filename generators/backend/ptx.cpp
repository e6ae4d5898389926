#include "backend/ptx.h"

#include <array>
#include <regex>

#include "numerics/bits.h"

namespace hq::gen {
namespace {

struct Instruction {
  const char* stand_in;  // Its name in LLVM and in PTX.
  const char* ptx;       // $1 is the result, and the operands follow.

  Expr operator()(const std::vector<Expr>& operands) const {
    const std::string name = std::string("llvm.nvvm.") + stand_in + ".f";
    return marker(Halide::Float(32), name.c_str(), operands);
  }
};

// The conversions come first, in their order.
constexpr std::array<Instruction, 8> kInstructions{{
    {"div.rz", "{ .reg .b16 p; cvt.rn.satfinite.e4m3x2.f32 p, $3, $2; cvt.u32.u16 $1, p; }"},
    {"div.rm", "{ .reg .b16 p; cvt.rn.satfinite.e5m2x2.f32 p, $3, $2; cvt.u32.u16 $1, p; }"},
    {"div.rp.ftz",
     "{ .reg .s32 p, q; cvt.rni.s32.f32 p, $2; cvt.rni.s32.f32 q, $3; "
     "cvt.pack.sat.s8.s32.b32 $1, q, p, 0; }"},
    {"div.rp", "cvt.rn.bf16x2.f32 $1, $3, $2;"},
    {"div.rz.ftz", "{ .reg .b16 p; cvt.u16.u32 p, $2; cvt.rn.f16x2.e4m3x2 $1, p; }"},
    {"fma.rz", "{ .reg .f32 division; neg.f32 division, $4; fma.rn.f32 $1, $2, $3, division; }"},
    {"fma.rm", "{ .reg .f32 division; neg.f32 division, $2; fma.rn.f32 $1, division, $3, $4; }"},
    {"div.rm.ftz", "max.NaN.bf16x2 $1, $2, $3;"},
}};
constexpr const Instruction& kExcess = kInstructions[5];
constexpr const Instruction& kShortfall = kInstructions[6];
constexpr const Instruction& kPairMaximum = kInstructions[7];

}  // namespace

Expr convert_pair(Conversion conversion, const Expr& first, const Expr& second) {
  using Halide::cast;
  const Instruction& instruction = kInstructions.at(static_cast<size_t>(conversion));
  if (conversion != Conversion::kE4m3ToF16) return to_bits(instruction({first, second}));
  const Expr both = from_bits(cast<uint32_t>(first) | (cast<uint32_t>(second) << 8));
  return to_bits(instruction({both, both}));
}

Expr pair_maximum(const Expr& left, const Expr& right) {
  return to_bits(kPairMaximum({from_bits(left), from_bits(right)}));
}

Expr opaque(const Expr& word) { return marker(word.type(), "llvm.nvvm.move.i32", {word}); }

Expr unfused_product(const Expr& left, const Expr& right) {
  return marker(Halide::Float(32), "llvm.nvvm.mul.rn.f", {left, right});
}

Expr fused_excess(const Expr& left, const Expr& right, const Expr& other) {
  return kExcess({left, right, other});
}

Expr fused_shortfall(const Expr& left, const Expr& right, const Expr& other) {
  return kShortfall({left, right, other});
}

std::string finish_ptx(std::string ptx, int sm) {
  for (const Instruction& instruction : kInstructions) {
    const std::string name = std::string(instruction.stand_in) + ".f32";
    if (ptx.find(name) == std::string::npos) continue;
    const std::regex stand_in(name + R"(\s+([%\w]+), ([%\w]+), ([%\w]+)(?:, ([%\w]+))?;)");
    ptx = std::regex_replace(ptx, stand_in, instruction.ptx);
  }
  // No schedule has larger blocks. Room for two of them leaves a thread 64 registers.
  const size_t body = ptx.find("\n{", ptx.find(".entry"));
  ptx.insert(body, "\n.maxntid 512, 1, 1\n.minnctapersm 2");
  if (sm >= 89) {
    ptx = std::regex_replace(ptx, std::regex(R"(\.version [\d.]+\s+\.target sm_\d+)"),
                             ".version 8.1\n.target sm_" + std::to_string(sm));
  }
  return ptx;
}

}  // namespace hq::gen
