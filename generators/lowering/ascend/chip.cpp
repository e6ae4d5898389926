#include "lowering/ascend/chip.h"

#include <algorithm>
#include <stdexcept>

namespace hq::gen::ascend {
namespace {

const Type f32 = Halide::Float(32), f16 = Halide::Float(16), bf16 = Halide::BFloat(16);
const Type i32 = Halide::Int(32), i16 = Halide::Int(16), i8 = Halide::Int(8);
const Type u32 = Halide::UInt(32), u16 = Halide::UInt(16), u8 = Halide::UInt(8);

bool is_among(Type type, const std::vector<Type>& types) {
  return std::ranges::find(types, type) != types.end();
}

// A5's conversions to 8-bit floats are left out: Huawei's simulation gets them wrong, so nothing
// could check their bytes.
std::vector<Chip> make_chips() {
  const std::vector<std::pair<Type, Type>> on_both{
      {f32, f16}, {f32, i16}, {f32, i32},  {f16, f32}, {f16, i32}, {f16, i16},
      {f16, i8},  {f16, u8},  {i16, f16},  {i16, f32}, {i32, f32}, {i32, i16},
      {u8, f16},  {i8, f16},  {f32, bf16}, {bf16, f32}};
  const Chip a2a3{.name = "a2a3",
                  .buffer_bytes = 184 * 1024,
                  .orders_vector_pipe = false,
                  .has_precise_division = false,
                  .arithmetic_types = {f32, f16, i32, i16},
                  .ordered_types = {f32, f16},
                  .conversions = on_both};
  Chip a5{.name = "a5",
          .buffer_bytes = 248 * 1024,
          .orders_vector_pipe = true,
          .has_precise_division = true,
          .arithmetic_types = {f32, f16, i32, i16, u32, u16},
          .ordered_types = {f32, f16, i32, i16, u32, u16},
          .conversions = on_both};
  a5.conversions.insert(a5.conversions.end(),
                        {{i16, i32}, {i16, u8}, {i32, u16}, {i32, u8}, {i8, i16}, {i8, i32}});
  return {a2a3, a5};
}

}  // namespace

bool Chip::converts(Type from, Type to) const {
  return std::ranges::find(conversions, std::pair{from, to}) != conversions.end();
}

bool Chip::has(const Op& op) const {
  using enum Code;
  if (op.code == kBarrier) {
    return op.flag.from != Pipe::kScalar && (op.flag.from != Pipe::kVector || !orders_vector_pipe);
  }
  if (!pipe_of(op.code)) return true;
  const Type type = op.operands.empty() ? op.result.value_or(Tile()).type : op.operands.back().type;
  const bool with_scalar = op.scalar.defined();
  if (op.by_row && (op.code < kAdd || op.code > kMax)) return false;
  switch (op.code) {
    case kConvert:
      return op.result && converts(type, op.result->type);
    case kSqrt:
    case kDiv:
      // A2/A3 may divide by a scalar through its reciprocal.
      return type.is_float() && is_among(type, arithmetic_types) && !with_scalar;
    case kAdd:
    case kMul:
    case kMin:
    case kMax:
      return is_among(type, arithmetic_types);
    case kSub:
      return is_among(type, arithmetic_types) && !with_scalar;
    case kAnd:
    case kOr:
      return is_among(type, {i32, i16, u32, u16}) && !with_scalar;
    case kShiftLeft:
    case kShiftRight:
      // A2/A3 shifts by a tile in a scalar loop.
      return is_among(type, {i32, i16, u32, u16}) && with_scalar;
    case kEqual:
      return type == i32 || is_among(type, ordered_types);
    case kNotEqual:
      return is_among(type, ordered_types) && !with_scalar;
    case kLess:
    case kLessOrEqual:
    case kGreater:
    case kGreaterOrEqual:
      return is_among(type, ordered_types);
    case kSelect:
    case kPick:
      return is_among(type, {f32, f16, i32, i16, u32, u16});
    case kRowMax:
      // A2/A3 finishes that of integers on the scalar unit.
      return type == f32;
    default:
      return is_among(type, {f32, f16, i32, i16, i8, u32, u16, u8});
  }
}

std::optional<Tile> Chip::scratch_for(const Op& op) {
  if (op.code == Code::kSelect) return Tile{.type = u32, .columns = 16};
  if (op.code != Code::kRowMax && op.code != Code::kTranspose) return std::nullopt;
  const Tile& source = op.operands.at(0);
  return Tile{.type = source.type, .rows = source.rows, .columns = source.columns};
}

const Chip& chip_named(const std::string& name) {
  static const std::vector<Chip> chips = make_chips();
  const auto found = std::ranges::find(chips, name, &Chip::name);
  if (found == chips.end())
    throw std::runtime_error("chip is \"" + name + "\"; it must be a2a3 or a5");
  return *found;
}

}  // namespace hq::gen::ascend
