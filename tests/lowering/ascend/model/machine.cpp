// What each instruction computes.
#include "machine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

#include "core.h"

namespace pto::model {
namespace {

template <typename T>
const T* in(const View& tile) {
  return reinterpret_cast<const T*>(read(tile));
}

template <typename T>
T* out(const View& tile) {
  return reinterpret_cast<T*>(write(tile));
}

// Starts an instruction that works lane by lane, and returns how many there are.
template <typename... Others>
int start_lanes(const View& first, const Others&... others) {
  issue(Pipe::kVector);
  require(first.rows == 1 && ((others.rows == 1 && others.columns == first.columns) && ...),
          "the tiles of an instruction are not rows of one length");
  return first.columns;
}

void require_words(const View& tile) { require(size_of(tile.type) == 4, "a lane is not 32 bits"); }

void require_mask(const View& mask, int lanes) {
  require(mask.type == Type::kU8 && mask.rows == 1 && mask.columns == (lanes + 7) / 8,
          "a mask does not have a bit for each lane");
}

void spoil(const View& scratch, int least_bytes) {
  const int bytes = scratch.rows * scratch.pitch * size_of(scratch.type);
  require(bytes >= least_bytes, "a scratch tile is too small");
  std::memset(write(scratch), 0xDB, bytes);
}

int check_transfer(const View& tile, const Tensor& tensor) {
  require(tile.rows == tensor.rows && tile.columns == tensor.columns,
          "a tile and its tensor differ in shape");
  const int64_t gap = (tensor.stride - tensor.columns) * size_of(tile.type);
  require(std::in_range<uint32_t>(gap), "the gap between rows is not an unsigned 32-bit number");
  return size_of(tile.type);
}

// The payload of a NaN is not documented, so it is the one that is most likely to do harm.
template <typename T>
uint32_t as_result(T value) {
  const bool is_nan = std::is_same_v<T, float> && std::isnan(value);
  return is_nan ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value);
}

// `right` gives the second operand of a lane, as bits.
template <typename T, typename Function, typename Right>
void apply(Function function, uint32_t* __restrict lanes, const uint32_t* left, Right right,
           int count) {
  for (int n = 0; n < count; n++) {
    lanes[n] = as_result<T>(function(std::bit_cast<T>(left[n]), std::bit_cast<T>(right(n))));
  }
}

template <typename Right>
void compute_lanes(Arithmetic operation, const View& result, const View& left, Right right) {
  using enum Arithmetic;
  require_words(left);
  const auto* first = in<uint32_t>(left);
  auto* lanes = out<uint32_t>(result);
  const auto as = [&]<typename T>(T /*type*/, auto function) {
    apply<T>(function, lanes, first, right, left.columns);
  };
  const bool is_float = left.type == Type::kF32;
  require(left.type != Type::kU32 || operation == kShiftRight, "arithmetic on unsigned lanes");
  require(is_float ? operation <= kMax : operation != kDiv, "no such instruction for this type");
  const auto wrapping = [&](auto function) { is_float ? as(0.F, function) : as(0U, function); };
  // Which operand a NaN gives way to is not documented, so here it gives way to neither.
  const auto keeping_nan = [&](auto function) {
    if (!is_float) return as(0, function);
    as(0.F,
       [&](float one, float other) { return std::isnan(other) ? other : function(one, other); });
  };
  const auto shift_right = [](auto lane, auto bits) { return lane >> bits; };
  switch (operation) {
    case kAdd:
      return wrapping(std::plus());
    case kSub:
      return wrapping(std::minus());
    case kMul:
      return wrapping(std::multiplies());
    case kDiv:
      return as(0.F, std::divides());
    case kMin:
      return keeping_nan([](auto one, auto other) { return other < one ? other : one; });
    case kMax:
      return keeping_nan([](auto one, auto other) { return one < other ? other : one; });
    case kAnd:
      return as(0U, std::bit_and());
    case kOr:
      return as(0U, std::bit_or());
    case kShiftLeft:
      return as(0U, [](uint32_t lane, uint32_t bits) { return lane << bits; });
    case kShiftRight:
      if (left.type == Type::kU32) return as(0U, shift_right);
      return as(0, shift_right);
  }
}

// Conversions only ever carry whole numbers, and an f16 only those of a byte.
struct Half {
  uint16_t bits;

  explicit Half(int32_t whole) {
    const uint32_t size = std::bit_cast<uint32_t>(static_cast<float>(std::abs(whole))) >> 13;
    bits = (whole < 0 ? 0x8000 : 0) | (whole == 0 ? 0 : size - (112 << 10));
  }

  explicit operator int32_t() const {
    const auto size =
        static_cast<int32_t>(std::bit_cast<float>(((bits & 0x7FFF) + (112 << 10)) << 13));
    return (bits & 0x8000) != 0 ? -size : size;
  }
};

template <typename Function>
void with_type(Type type, Function function) {
  switch (type) {
    case Type::kF32:
      return function(0.F);
    case Type::kF16:
      return function(Half(0));
    case Type::kI32:
      return function(int32_t{});
    case Type::kI16:
      return function(int16_t{});
    case Type::kU8:
      return function(uint8_t{});
    case Type::kI8:
      return function(int8_t{});
    case Type::kU32:
      fail("a conversion of unsigned 32-bit lanes");
  }
}

}  // namespace

// The rest of a row's last block is zeroed. What lies beyond is left as it was.
void load(const View& tile, const Tensor& tensor) {
  issue(Pipe::kLoad);
  const int size = check_transfer(tile, tensor);
  const int bytes = tile.columns * size;
  std::byte* to = write(tile);
  for (int row = 0; row < tile.rows; row++, to += tile.pitch * size) {
    std::memcpy(to, static_cast<std::byte*>(tensor.first) + row * tensor.stride * size, bytes);
    std::memset(to + bytes, 0, -bytes & (kBlockBytes - 1));
  }
}

void store(const Tensor& tensor, const View& tile) {
  issue(Pipe::kStore);
  const int size = check_transfer(tile, tensor);
  const int bytes = tile.columns * size;
  const std::byte* from = read(tile);
  for (int row = 0; row < tile.rows; row++, from += tile.pitch * size) {
    std::memcpy(static_cast<std::byte*>(tensor.first) + row * tensor.stride * size, from, bytes);
  }
}

void set_value(const View& tile, int lane, uint32_t bits) {
  issue(Pipe::kScalar);
  require_words(tile);
  require(lane >= 0 && lane < tile.columns, "a lane lies outside its tile");
  out<uint32_t>(tile)[lane] = bits;
}

void fill(const View& result, uint32_t bits) {
  const int count = start_lanes(result);
  require_words(result);
  std::fill_n(out<uint32_t>(result), count, bits);
}

void move(const View& result, const View& source) {
  const int count = start_lanes(result, source);
  const std::byte* from = read(source);
  std::memcpy(write(result), from, count * size_of(source.type));
}

void convert(const View& result, const View& source) {
  start_lanes(result, source);
  with_type(source.type, [&]<typename From>(From /*type*/) {
    with_type(result.type, [&]<typename To>(To /*type*/) {
      const From* from = in<From>(source);
      To* __restrict to = out<To>(result);
      constexpr bool kMayRound = std::is_same_v<From, int32_t> && std::is_same_v<To, float>;
      int32_t lost = 0;
      for (int n = 0, count = source.columns; n < count; n++) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8_t is a number here.
        const auto whole = static_cast<int32_t>(from[n]);
        to[n] = static_cast<To>(whole);
        if constexpr (!kMayRound) lost |= static_cast<int32_t>(to[n]) ^ whole;
        if constexpr (std::is_same_v<From, float>) lost |= static_cast<float>(whole) != from[n];
      }
      require(lost == 0, "a conversion would round or saturate");
    });
  });
}

void square_root(const View& result, const View& source) {
  const int count = start_lanes(result, source);
  require(source.type == Type::kF32, "no such instruction for this type");
  const auto* from = in<float>(source);
  std::transform(from, from + count, out<uint32_t>(result),
                 [](float lane) { return as_result(std::sqrt(lane)); });
}

void compute(Arithmetic operation, const View& result, const View& left, const View& right) {
  start_lanes(result, left, right);
  compute_lanes(operation, result, left, [lanes = in<uint32_t>(right)](int n) { return lanes[n]; });
}

void compute(Arithmetic operation, const View& result, const View& left, uint32_t right_bits) {
  start_lanes(result, left);
  require(operation < Arithmetic::kShiftLeft || right_bits < 32, "a shift by too many bits");
  compute_lanes(operation, result, left, [right_bits](int /*lane*/) { return right_bits; });
}

void compare(Comparison comparison, const View& mask, const View& left, const View& right) {
  const int count = start_lanes(left, right);
  require_mask(mask, count);
  require(left.type == Type::kF32 ||
              (left.type == Type::kI32 && (is_a5() || comparison == Comparison::EQ)),
          "no such comparison for this type");
  std::vector<uint8_t> answers(8 * mask.columns, 1);
  const auto as = [&]<typename T>(T /*type*/) {
    const auto by = [&, first = in<T>(left), second = in<T>(right)](auto holds) {
      std::transform(first, first + count, second, answers.data(), holds);
    };
    if (comparison == Comparison::EQ) by(std::equal_to());
    if (comparison == Comparison::NE) by(std::not_equal_to());
    if (comparison == Comparison::LT) by(std::less());
    if (comparison == Comparison::LE) by(std::less_equal());
  };
  left.type == Type::kF32 ? as(0.F) : as(0);
  auto* bytes = out<uint8_t>(mask);
  for (int n = 0; n < mask.columns; n++) {
    uint64_t eight = 0;
    std::memcpy(&eight, &answers[8 * n], sizeof(eight));
    bytes[n] = eight * 0x0102040810204080 >> 56;  // Gathers the low bit of each byte.
  }
}

void select(const View& result, const View& mask, const View& if_set, const View& if_clear,
            const View& scratch) {
  const int count = start_lanes(result, if_set, if_clear);
  require_words(result);
  require_mask(mask, count);
  const auto* bytes = in<uint8_t>(mask);
  const auto* __restrict set = in<uint32_t>(if_set);
  const auto* __restrict clear = in<uint32_t>(if_clear);
  spoil(scratch, 8);
  auto* __restrict lanes = out<uint32_t>(result);
  constexpr std::array<uint32_t, 8> kBits{1, 2, 4, 8, 16, 32, 64, 128};
  for (int n = 0; n < count; n += 8) {
    const uint32_t byte = bytes[n / 8];
    for (int bit = 0, rest = std::min(8, count - n); bit < rest; bit++) {
      const uint32_t chosen = (byte & kBits[bit]) != 0 ? ~0U : 0;
      lanes[n + bit] = (set[n + bit] & chosen) | (clear[n + bit] & ~chosen);
    }
  }
}

void expand_rows(const View& result, const View& column) {
  issue(Pipe::kVector);
  require_words(result);
  require(column.columns == result.rows, "a column and its tile differ in height");
  const auto* from = in<uint32_t>(column);
  auto* to = out<uint32_t>(result);
  for (int row = 0; row < result.rows; row++) {
    std::fill_n(to + row * result.pitch, result.columns, from[row]);
  }
}

void expand_columns(const View& result, const View& row) {
  issue(Pipe::kVector);
  require_words(result);
  require(row.rows == 1 && row.columns == result.columns, "a row and its tile differ in width");
  const auto* from = in<uint32_t>(row);
  auto* to = out<uint32_t>(result);
  for (int n = 0; n < result.rows; n++) std::copy_n(from, row.columns, to + n * result.pitch);
}

void row_maximum(const View& column, const View& source, const View& scratch) {
  issue(Pipe::kVector);
  require(source.type == Type::kI32, "no such instruction for this type");
  require(column.columns == source.rows, "a column and its tile differ in height");
  const auto* from = in<int32_t>(source);
  spoil(scratch, kBlockBytes);
  auto* to = out<int32_t>(column);
  for (int row = 0; row < source.rows; row++, from += source.pitch) {
    to[row] = *std::max_element(from, from + source.columns);
  }
}

void pick(const View& result, const View& source, int stride, int phase) {
  const int count = start_lanes(result);
  require_words(result);
  require(count == result.pitch && source.rows == 1 && source.columns == count * stride,
          "the picked lanes do not fill their tile");
  const auto* from = in<uint32_t>(source);
  auto* to = out<uint32_t>(result);
  for (int n = 0; n < count; n++) to[n] = from[n * stride + phase];
}

void transpose(const View& result, const View& source, const View& scratch) {
  issue(Pipe::kVector);
  require(source.type == Type::kU8, "no such instruction for this type");
  require(result.rows == source.columns && result.columns == source.rows,
          "a transpose has the wrong shape");
  const std::byte* from = read(source);
  spoil(scratch, source.columns * result.pitch);
  std::byte* to = write(result);
  for (int row = 0; row < source.rows; row++) {
    for (int n = 0; n < source.columns; n++)
      to[n * result.pitch + row] = from[row * source.pitch + n];
  }
}

}  // namespace pto::model
