#include "lowering/cuda/ptx.h"

#include <array>

#include "lowering/cuda/ptx_text.h"
#include "lowering/cuda/tables.h"
#include "lowering/cuda/variants.h"
#include "numerics/bits.h"

namespace hq::gen {
namespace {

struct Instruction {
  const char* stand_in;      // Its name in LLVM and in PTX.
  const char* ptx;           // $1 is the result, and the operands follow.
  size_t operand_count = 2;  // Of the stand-in.

  Expr operator()(std::vector<Expr> operands) const {
    operands.resize(operand_count, operands[0]);
    const std::string name = std::string("llvm.nvvm.") + stand_in + ".f";
    return marker(Halide::Float(32), name.c_str(), operands);
  }
};

constexpr Instruction kToE4m3{
    "div.rz", "{ .reg .b16 p; cvt.rn.satfinite.e4m3x2.f32 p, $3, $2; mov.b32 $1, {p, 0}; }"};
constexpr Instruction kToE5m2{
    "div.rm", "{ .reg .b16 p; cvt.rn.satfinite.e5m2x2.f32 p, $3, $2; mov.b32 $1, {p, 0}; }"};
constexpr Instruction kToInt8{"div.rp.ftz",
                              "{ .reg .s32 p, q; cvt.rni.s32.f32 p, $2; cvt.rni.s32.f32 q, $3; "
                              "cvt.pack.sat.s8.s32.b32 $1, q, p, 0; }"};
// Only a quiet NaN has a top that tells it from an infinity.
constexpr Instruction kToHif8{
    "fma.rp",
    "{ .reg .b32 p, q; .reg .b16 l, h; .reg .b64 t, a, b; mov.u64 t, hif8_codes; "
    "mov.b32 p, $2; shr.u32 p, p, 19; mad.wide.u32 a, p, 1, t; "
    "mov.b32 q, $3; shr.u32 q, q, 19; mad.wide.u32 b, q, 1, t; "
    "ld.global.nc.u8 l, [a]; ld.global.nc.u8 h, [b]; mad.lo.u16 l, h, 256, l; "
    "cvt.u32.u16 $1, l; }",
    3};
constexpr Instruction kToBf16{"div.rp", "cvt.rn.bf16x2.f32 $1, $3, $2;"};
constexpr Instruction kFromE4m3{"div.rz.ftz",
                                "{ .reg .b16 p; cvt.u16.u32 p, $2; cvt.rn.f16x2.e4m3x2 $1, p; }"};
constexpr Instruction kFromHif8{
    "fma.rp.ftz",
    "{ .reg .b32 p, q; .reg .b64 t, a, b; mov.u64 t, hif8_values; "
    "mov.b32 p, $2; mad.wide.u32 a, p, 2, t; mov.b32 q, $3; mad.wide.u32 b, q, 2, t; "
    "ld.global.nc.u16 p, [a]; ld.global.nc.u16 q, [b]; mad.lo.u32 $1, q, 65536, p; }",
    3};
constexpr Instruction kExcess{
    "fma.rz", "{ .reg .f32 division; neg.f32 division, $4; fma.rn.f32 $1, $2, $3, division; }", 3};
constexpr Instruction kShortfall{
    "fma.rm", "{ .reg .f32 division; neg.f32 division, $2; fma.rn.f32 $1, division, $3, $4; }", 3};
constexpr Instruction kExactMultiplyAdd{
    "fma.rz.ftz", "{ .reg .f32 exact; mov.f32 exact, $3; fma.rn.f32 $1, $2, exact, $4; }", 3};
constexpr Instruction kPairMaximum{"div.rm.ftz", "max.NaN.bf16x2 $1, $2, $3;"};

constexpr Instruction kTestedMultiplyAdd{
    "fma.rm.ftz", "{ .reg .f32 tested; mov.f32 tested, $3; fma.rn.f32 $1, $2, tested, $4; }", 3};
// The assembler folds this into the conversions that give the halves.
constexpr Instruction kJoinHalves{
    "add.rp", "{ .reg .b16 l, h; mov.b32 {l, _}, $2; mov.b32 {h, _}, $3; mov.b32 $1, {l, h}; }"};
constexpr Instruction kAddF16{"add.rz", "add.rn.f16x2 $1, $2, $3;"};
constexpr Instruction kMultiplyF16{"mul.rz", "mul.rn.f16x2 $1, $2, $3;"};
// sm_80 has only the multiply-add, so these multiply by 1 and add -0.
constexpr Instruction kAddBf16{
    "add.rm",
    "{ .reg .b32 neutral; mov.b32 neutral, 0x3F803F80; fma.rn.bf16x2 $1, $2, neutral, $3; }"};
constexpr Instruction kMultiplyBf16{
    "mul.rm",
    "{ .reg .b32 neutral; mov.b32 neutral, 0x80008000; fma.rn.bf16x2 $1, $2, $3, neutral; }"};

constexpr std::array kInstructions{
    kToE4m3,     kToE5m2, kToInt8,      kToHif8,           kToBf16,      kFromE4m3,
    kFromHif8,   kExcess, kShortfall,   kExactMultiplyAdd, kPairMaximum, kTestedMultiplyAdd,
    kJoinHalves, kAddF16, kMultiplyF16, kAddBf16,          kMultiplyBf16};

constexpr int kWholeWarp = -1;

}  // namespace

Expr convert_pair(Conversion conversion, const Expr& first, const Expr& second) {
  switch (conversion) {
    case Conversion::kF32ToE4m3:
      return to_bits(kToE4m3({first, second}));
    case Conversion::kF32ToE5m2:
      return to_bits(kToE5m2({first, second}));
    case Conversion::kF32ToInt8:
      return to_bits(kToInt8({first, second}));
    case Conversion::kF32ToHif8:
      return to_bits(kToHif8({first, second}));
    case Conversion::kF32ToBf16:
      return to_bits(kToBf16({first, second}));
    case Conversion::kE4m3ToF16:
      return to_bits(kFromE4m3({from_bits(cast<uint32_t>(first) | (cast<uint32_t>(second) << 8))}));
    case Conversion::kHif8ToBf16:
      return to_bits(
          kFromHif8({from_bits(cast<uint32_t>(first)), from_bits(cast<uint32_t>(second))}));
  }
  return {};
}

Expr join_halves(const Expr& low, const Expr& high) {
  return to_bits(kJoinHalves({from_bits(low), from_bits(high)}));
}

Expr pair_maximum(const Expr& left, const Expr& right) {
  return to_bits(kPairMaximum({from_bits(left), from_bits(right)}));
}

Expr opaque(const Expr& word) { return marker(word.type(), "llvm.nvvm.move.i32", {word}); }

Expr wide_product(const Expr& left, const Expr& right) {
  return marker(left.type(), "llvm.nvvm.mulhi.ll", {left, right});
}

Expr unfused_product(const Expr& left, const Expr& right) {
  return marker(Halide::Float(32), "llvm.nvvm.mul.rn.f", {left, right});
}

Expr fused_excess(const Expr& left, const Expr& right, const Expr& other) {
  return kExcess({left, right, other});
}

Expr fused_shortfall(const Expr& left, const Expr& right, const Expr& other) {
  return kShortfall({left, right, other});
}

Expr low_bytes(const Expr& first, const Expr& second, const Expr& third, const Expr& fourth) {
  // Each digit of `picks` is the place of a byte in the two words.
  const auto permute = [](const Expr& left, const Expr& right, uint32_t picks) {
    return marker(Halide::UInt(32), "llvm.nvvm.prmt", {left, right, u32(picks)});
  };
  return permute(permute(first, second, 0x40), permute(third, fourth, 0x40), 0x5410);
}

Expr multiply_add(const Expr& value, const Expr& factor, const Expr& addend) {
  return kExactMultiplyAdd({value, factor, addend});
}

Expr tested_multiply_add(const Expr& left, const Expr& right, const Expr& addend) {
  return kTestedMultiplyAdd({left, right, addend});
}

Expr operate_on_pair(PairOperation operation, const Expr& left, const Expr& right) {
  constexpr std::array kByOperation{kAddF16, kAddBf16, kMultiplyF16, kMultiplyBf16};
  return to_bits(
      kByOperation.at(static_cast<size_t>(operation))({from_bits(left), from_bits(right)}));
}

Expr maximum_of_warp(const Expr& value) {
  return marker(value.type(), "llvm.nvvm.redux.sync.max", {value, kWholeWarp});
}

Expr across_lanes(Expr value, const Expr& threads, int most_threads) {
  using Halide::Internal::Call;
  constexpr int kLastLane = 31;
  for (int distance = 1; distance < most_threads; distance *= 2) {
    const Expr other = reinterpret(
        value.type(), marker(Halide::Int(32), "llvm.nvvm.shfl.sync.bfly.i32",
                             {kWholeWarp, reinterpret<int>(value), distance, kLastLane}));
    const Expr both = value.type().is_float() ? Call::make(value.type(), Call::strict_add,
                                                           {value, other}, Call::PureIntrinsic)
                                              : max(value, other);
    value = select(distance < threads, both, value);
  }
  return value;
}

Expr prefetch_to_l2(const Expr& address) {
  return Halide::Internal::Call::make(Halide::Int(32), "hq_prefetch", {address},
                                      Halide::Internal::Call::Extern);
}

std::string finish_ptx(std::string ptx, int sm, int registers) {
  // That kind of load is for memory that nothing writes once the kernel has started.
  replace_all(ptx, "ld.global.nc", "", "ld.global");
  for (const Instruction& instruction : kInstructions) {
    replace_all(ptx, std::string(instruction.stand_in) + ".f32",
                R"(\s+([%\w]+), ([%\w]+), ([%\w]+)(?:, ([%\w]+))?;)", instruction.ptx);
  }
  replace_all(ptx, "mul.hi.s64", R"(\s+([%\w]+), ([%\w]+), ([%\w]+);)",
              "{ .reg .s32 l, r; cvt.s32.s64 l, $2; cvt.s32.s64 r, $3; mul.wide.s32 $1, l, r; }");
  replace_calls(ptx, "hq_prefetch", "prefetch.global.L2 [$1];");
  write_variants(ptx);
  ptx.insert(ptx.find('\n', ptx.find(".address_size")) + 1, ptx_tables_for(ptx));
  // Left to itself, the assembler saves registers by issuing loads one at a time.
  ptx.insert(ptx.find("\n{", ptx.find(".entry")), "\n.maxnreg " + std::to_string(registers));
  replace_all(ptx, ".version ", R"([\d.]+\s+\.target sm_\d+)",
              ".version 8.1\n.target sm_" + std::to_string(sm));
  return ptx;
}

}  // namespace hq::gen
