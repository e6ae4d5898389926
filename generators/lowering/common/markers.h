// What the algorithms need and Halide cannot say. Each marker is a pure call that passes through
// Halide's lowering, and that the back end of a target then replaces.
#pragma once

#include <Halide.h>

#include <cmath>
#include <stdexcept>
#include <string>

namespace hq::gen {

using Halide::Expr;

inline constexpr const char* kLoadIf = "hq_load_if";
inline constexpr const char* kStoreIf = "hq_store_if";
inline constexpr const char* kLoadNibbleIf = "hq_load_nibble_if";
inline constexpr const char* kStoreNibbleIf = "hq_store_nibble_if";
inline constexpr const char* kPackNibbles = "hq_pack_nibbles";
inline constexpr const char* kUnpackNibbles = "hq_unpack_nibbles";
inline constexpr const char* kAlsoStore = "hq_also_store";
inline constexpr const char* kUniformSelect = "hq_uniform_select";
inline constexpr const char* kQuotient = "hq_quotient";
inline constexpr const char* kCheckedQuotient = "hq_checked_quotient";
inline constexpr const char* kMultiplyAdd = "hq_multiply_add";
inline constexpr const char* kAcrossTeam = "hq_across_team";
inline constexpr const char* kFusedMultiplyAdd = "hq_fused_multiply_add";
inline constexpr const char* kSelectForVector = "hq_select_for_vector";
inline constexpr const char* kInPairs = "hq_in_pairs";
inline constexpr const char* kAcrossRow = "hq_across_row";
inline constexpr const char* kThreadInRow = "hq_thread_in_row";
inline constexpr const char* kRowsInUse = "hq_rows_in_use";
inline constexpr const char* kClamp = "hq_clamp";
inline constexpr const char* kConvert = "hq_convert";
inline constexpr const char* kConvertTile = "hq_convert_tile";
inline constexpr const char* kRegisterLimit = "hq_register_limit";

inline Expr marker(Halide::Type type, const char* name, const std::vector<Expr>& args) {
  return Halide::Internal::Call::make(type, name, args, Halide::Internal::Call::PureExtern);
}

// Pipelines run over whole tiles, and these two keep them inside the caller's tensors. Along a
// vector, `inside` must hold for a prefix of the lanes.

// An element of an input buffer, or zero without touching memory. It is read as `type`, which need
// not be the buffer's: some dtypes are known only when the kernel runs.
inline Expr load_if(const Expr& inside, const Expr& element, Halide::Type type) {
  return marker(type, kLoadIf, {inside, element});
}

// The whole definition of an output of `buffer_type`: `value`, in its own type, or no store.
inline Expr store_if(const Expr& inside, const Expr& value, Halide::Type buffer_type) {
  return marker(buffer_type, kStoreIf, {inside, value});
}

inline Expr store_if(const Expr& inside, const Expr& value) {
  return store_if(inside, value, value.type());
}

// The same for a buffer of bytes whose coordinates and strides count their halves, the low one
// first. So algorithms and schedules see 4-bit codes one by one. A byte is inside as a whole, and
// these need a vector or a tile that starts at one.
inline Expr load_nibble_if(const Expr& inside, const Expr& element) {
  return marker(Halide::UInt(16), kLoadNibbleIf, {inside, element});
}

// `value` is an integer whose low byte is below 16.
inline Expr store_nibble_if(const Expr& inside, const Expr& value) {
  return marker(Halide::UInt(8), kStoreNibbleIf, {inside, value});
}

// As load_if() and store_if(), for layouts that strides cannot express: `offset` counts elements
// from the start of the buffer, and replaces the element's own place. Never vectorized.
inline Expr load_if_at(const Expr& inside, const Expr& offset, const Expr& element,
                       Halide::Type type) {
  return marker(type, kLoadIf, {inside, element, offset});
}

inline Expr store_if_at(const Expr& inside, const Expr& offset, const Expr& value) {
  return marker(value.type(), kStoreIf, {inside, value, offset});
}

// `value`, and wherever that is stored, `by_product` is then written to `element` of an input
// buffer. Halide computes one output at a time, so the terms of a sum could not otherwise share
// their work with a large output. isolate_stores() turns this into a store_if(), which happens only
// if `wanted`, a condition on the kernel's arguments. `value` may be another of these.
inline Expr also_store_if(const Expr& value, const Expr& inside, const Expr& by_product,
                          const Expr& element,
                          const Expr& wanted = Halide::Internal::const_true()) {
  return marker(value.type(), kAlsoStore, {value, inside, by_product, element, wanted});
}

// A select on a kernel argument that computes only the chosen side.
inline Expr uniform_select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (Halide::Internal::is_const(condition)) {
    return Halide::Internal::is_const_one(condition) ? if_true : if_false;
  }
  return marker(if_true.type(), kUniformSelect, {condition, if_true, if_false});
}

// dividend / divisor on a GPU, from reciprocal = 1 / divisor. division.cpp says when it is exact.
inline Expr corrected_quotient(const Expr& dividend, const Expr& divisor, const Expr& reciprocal) {
  return marker(dividend.type(), kQuotient, {dividend, divisor, reciprocal});
}

// The same for any dividend: a vector that it would get wrong is divided anew. So is every vector
// if `reciprocal` is NaN.
inline Expr checked_quotient(const Expr& dividend, const Expr& divisor, const Expr& reciprocal,
                             bool tiny_ones_matter) {
  return marker(dividend.type(), kCheckedQuotient,
                {dividend, divisor, reciprocal, tiny_ones_matter ? 1 : 0});
}

// value * factor + addend on a GPU. With a power of two the product is exact, or too small to
// matter, so this is what two operations give elsewhere.
inline Expr exact_multiply_add(const Expr& value, float factor, const Expr& addend) {
  if (std::ldexp(1.F, std::ilogb(factor)) != factor) throw std::logic_error("an inexact product");
  return marker(value.type(), kMultiplyAdd, {value, factor, addend});
}

// left * right + addend, rounded once. Not every target has it, so it is only for results
// that a test shows to be the same for all inputs.
inline Expr fused_multiply_add(const Expr& left, const Expr& right, const Expr& addend) {
  return marker(left.type(), kFusedMultiplyAdd, {left, right, addend});
}

// On a GPU, a whole vector is `rare` if any of its lanes needs that, and only that side is
// computed.
inline Expr select_for_vector(const Expr& needs_rare, const Expr& rare, const Expr& usual) {
  return marker(usual.type(), kSelectForVector, {needs_rare, rare, usual});
}

// Arithmetic on the bits of 16-bit floats, which a GPU does for two neighbours at once.
enum class PairOperation { kAddF16, kAddBf16, kMultiplyF16, kMultiplyBf16 };

inline Expr in_pairs(PairOperation operation, const Expr& left, const Expr& right) {
  return marker(left.type(), kInPairs, {static_cast<int>(operation), left, right});
}

// On a GPU whose threads along x and y share a row, a thread's place among them. Without `row`
// Halide would move the call out of the kernel.
inline Expr thread_in_row(const Expr& row) { return marker(Halide::Int(32), kThreadInRow, {row}); }

// The largest of those threads' int32, or the sum of their floats as a balanced tree. All must get
// here. They are whole warps, or a power of two from 8 on.
inline Expr across_row(const Expr& value) { return marker(value.type(), kAcrossRow, {value}); }

// The same among `threads` neighbours in a warp, a power of two that is at most `most_threads`.
inline Expr across_team(const Expr& value, const Expr& threads, int most_threads) {
  if (most_threads == 1) return value;
  return marker(value.type(), kAcrossTeam, {value, threads, most_threads});
}

// The rows of a matrix that a kernel may touch. `counts` is any element of the input that has them,
// and skip_unused_tasks() reads the right one.
inline Expr rows_in_use(const Expr& matrix, const Expr& counts) {
  return marker(Halide::Int(32), kRowsInUse, {matrix, counts});
}

// Conversions on NVIDIA GPUs that Halide cannot name.
enum class Conversion {
  kF32ToE4m3,
  kF32ToE5m2,
  kF32ToInt8,
  kF32ToHif8,
  kF32ToBf16,
  kE4m3ToF16,
  kHif8ToBf16
};

inline Expr convert(Conversion conversion, const Expr& operand) {
  using enum Conversion;
  const bool to_byte =
      conversion != kF32ToBf16 && conversion != kE4m3ToF16 && conversion != kHif8ToBf16;
  return marker(Halide::UInt(to_byte ? 8 : 16), kConvert, {static_cast<int>(conversion), operand});
}

// Those of Ascend's vector cores. They round to even, and a 16-bit float comes and goes as its
// bits. An int16 saturates, and is any number for a NaN.
enum class TileConversion { kF16ToF32, kBf16ToF32, kF32ToF16, kF32ToBf16, kF32ToInt16 };

inline Expr convert(TileConversion conversion, const Expr& operand) {
  const Halide::Type type = !operand.type().is_float()                  ? Halide::Float(32)
                            : conversion == TileConversion::kF32ToInt16 ? Halide::Int(16)
                                                                        : Halide::UInt(16);
  return marker(type, kConvertTile, {static_cast<int>(conversion), operand});
}

}  // namespace hq::gen
