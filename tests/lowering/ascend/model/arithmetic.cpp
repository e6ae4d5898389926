// What the arithmetic, the comparisons and the reductions compute.
#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <span>
#include <type_traits>
#include <vector>

#include "core.h"

namespace pto::model {
namespace {

// Calls `function` with a value of the lanes' type.
template <typename Function>
void with_lanes(const View& tile, Function function) {
  switch (tile.type) {
    case Type::kF32:
      return function(0.F);
    case Type::kI32:
      return function(int32_t{});
    case Type::kU32:
      return function(uint32_t{});
    case Type::kI16:
      return function(int16_t{});
    case Type::kU16:
      return function(uint16_t{});
    default:
      fail("no such instruction for this type");
  }
}

template <typename T>
T from_bits(uint32_t bits) {
  T value{};
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

// Calls `apply` with the function of two lanes that an operation is.
template <typename Apply>
void with_operation(Arithmetic operation, float /*type*/, Apply apply) {
  using enum Arithmetic;
  const auto use = [&](auto function) {
    apply([=](float one, float other) { return as_result(function(one, other)); });
  };
  // Which operand a NaN gives way to is not documented, so here it gives way to neither.
  switch (operation) {
    case kAdd:
      return use(std::plus());
    case kSub:
      return use(std::minus());
    case kMul:
      return use(std::multiplies());
    case kDiv:
      return use(std::divides());
    case kMin:
      return use([](float one, float other) { return one <= other || one != one ? one : other; });
    case kMax:
      return use([](float one, float other) { return one >= other || one != one ? one : other; });
    default:
      fail("no such instruction for this type");
  }
}

template <typename T, typename Apply>
void with_operation(Arithmetic operation, T /*type*/, Apply apply) {
  using enum Arithmetic;
  require(std::is_signed_v<T> || operation == kShiftRight, "arithmetic on unsigned lanes");
  const auto wrapping = [&](auto function) {
    apply([=](T one, T other) { return T(function(uint32_t(one), uint32_t(other))); });
  };
  switch (operation) {
    case kAdd:
      return wrapping(std::plus());
    case kSub:
      return wrapping(std::minus());
    case kMul:
      return wrapping(std::multiplies());
    case kMin:
      return apply([](T one, T other) { return std::min(one, other); });
    case kMax:
      return apply([](T one, T other) { return std::max(one, other); });
    case kAnd:
      return wrapping(std::bit_and());
    case kOr:
      return wrapping(std::bit_or());
    case kShiftLeft:
      return wrapping([](uint32_t lane, uint32_t bits) { return lane << bits; });
    case kShiftRight:
      return apply([](T lane, T bits) { return T(lane >> bits); });
    default:
      fail("no such instruction for this type");
  }
}

// right(row, column) is the second operand.
template <typename T, typename Right>
void compute_lanes(Arithmetic operation, const View& result, const View& left, Right right) {
  const T* first = in<T>(left);
  T* __restrict lanes = out<T>(result);
  with_operation(operation, T{}, [&, pitch = left.pitch, columns = left.columns](auto function) {
    for (int row = 0; row < left.rows; row++) {
      for (int n = 0; n < columns; n++) {
        lanes[row * pitch + n] = function(first[row * pitch + n], right(row, n));
      }
    }
  });
}

void require_mask(const View& mask, int lanes) {
  require(mask.type == Type::kU8 && mask.rows == 1 && mask.columns == (lanes + 7) / 8,
          "a mask does not have a bit for each lane");
}

template <typename T, typename Right>
void compare_lanes(Comparison comparison, const View& mask, const View& left, Right right) {
  require_mask(mask, left.columns);
  require(left.type == Type::kF32 || is_a5() ||
              (left.type == Type::kI32 && comparison == Comparison::EQ),
          "no such comparison for this type");
  std::vector<uint8_t> answers(8 * mask.columns, 1);
  const auto by = [&, first = in<T>(left), count = left.columns](auto holds) {
    uint8_t* __restrict each = answers.data();
    for (int n = 0; n < count; n++) each[n] = holds(first[n], right(n));
  };
  if (comparison == Comparison::EQ) by(std::equal_to());
  if (comparison == Comparison::NE) by(std::not_equal_to());
  if (comparison == Comparison::LT) by(std::less());
  if (comparison == Comparison::LE) by(std::less_equal());
  if (comparison == Comparison::GT) by(std::greater());
  if (comparison == Comparison::GE) by(std::greater_equal());
  auto* bytes = out<uint8_t>(mask);
  for (int n = 0; n < mask.columns; n++) {
    uint64_t eight = 0;
    std::memcpy(&eight, &answers[8 * n], sizeof(eight));
    bytes[n] = eight * 0x0102040810204080 >> 56;  // Gathers the low bit of each byte.
  }
}

}  // namespace

void square_root(const View& result, const View& source) {
  const int count = start_lanes(result, source);
  require(source.type == Type::kF32, "no such instruction for this type");
  const auto* from = in<float>(source);
  std::transform(from, from + count, out<float>(result),
                 [](float lane) { return as_result(std::sqrt(lane)); });
}

void compute(Arithmetic operation, const View& result, const View& left, const View& right) {
  start_lanes(result, left, right);
  with_lanes(left, [&]<typename T>(T /*type*/) {
    compute_lanes<T>(operation, result, left,
                     [lanes = in<T>(right)](int /*row*/, int n) { return lanes[n]; });
  });
}

void compute(Arithmetic operation, const View& result, const View& left, uint32_t right_bits) {
  start_lanes(result, left);
  require(operation < Arithmetic::kShiftLeft || right_bits < 8U * size_of(left.type),
          "a shift by too many bits");
  with_lanes(left, [&]<typename T>(T /*type*/) {
    compute_lanes<T>(operation, result, left,
                     [right = from_bits<T>(right_bits)](int /*row*/, int /*n*/) { return right; });
  });
}

void compute_by_row(Arithmetic operation, const View& result, const View& left,
                    const View& blocks) {
  issue(Pipe::kVector);
  require(result.rows == left.rows && result.pitch == left.pitch && blocks.rows == left.rows &&
              blocks.columns * size_of(blocks.type) == kBlockBytes,
          "a tile does not have one block for each row");
  with_lanes(left, [&]<typename T>(T /*type*/) {
    constexpr int kLanes = kBlockBytes / sizeof(T);
    const T* lanes = in<T>(blocks);
    for (const T* block = lanes; block < lanes + blocks.rows * kLanes; block += kLanes) {
      const auto bytes = std::as_bytes(std::span(block, kLanes));
      require(std::equal(bytes.begin() + sizeof(T), bytes.end(), bytes.begin()),
              "the lanes of a row's block differ");
    }
    compute_lanes<T>(operation, result, left,
                     [lanes](int row, int /*n*/) { return lanes[row * kLanes]; });
  });
}

void compare(Comparison comparison, const View& mask, const View& left, const View& right) {
  start_lanes(left, right);
  with_lanes(left, [&]<typename T>(T /*type*/) {
    compare_lanes<T>(comparison, mask, left, [lanes = in<T>(right)](int n) { return lanes[n]; });
  });
}

void compare(Comparison comparison, const View& mask, const View& left, uint32_t right_bits) {
  start_lanes(left);
  with_lanes(left, [&]<typename T>(T /*type*/) {
    compare_lanes<T>(comparison, mask, left,
                     [right = from_bits<T>(right_bits)](int /*n*/) { return right; });
  });
}

void select(const View& result, const View& mask, const View& if_set, const View& if_clear,
            const View& scratch) {
  const int count = start_lanes(result, if_set, if_clear);
  require_mask(mask, count);
  const auto* bytes = in<uint8_t>(mask);
  with_bits(result, [&]<typename T>(T /*type*/) {
    const T* __restrict set = in<T>(if_set);
    const T* __restrict clear = in<T>(if_clear);
    spoil(scratch, 8);
    T* __restrict lanes = out<T>(result);
    constexpr std::array<T, 8> kBits{1, 2, 4, 8, 16, 32, 64, 128};
    for (int n = 0; n < count; n += 8) {
      const T byte = bytes[n / 8];
      for (int bit = 0, rest = std::min(8, count - n); bit < rest; bit++) {
        const T chosen = (byte & kBits[bit]) != 0 ? T(~0U) : T(0);
        lanes[n + bit] = (set[n + bit] & chosen) | (clear[n + bit] & ~chosen);
      }
    }
  });
}

// What becomes of a NaN or a subnormal is not documented.
void row_maximum(const View& column, const View& source, const View& scratch) {
  issue(Pipe::kVector);
  require(source.type == Type::kF32, "no such instruction for this type");
  require(column.columns == source.rows, "a column and its tile differ in height");
  const auto* from = in<float>(source);
  spoil(scratch, source.rows * source.pitch * size_of(source.type));
  auto* to = out<float>(column);
  for (int row = 0; row < source.rows; row++, from += source.pitch) {
    require(std::all_of(from, from + source.columns,
                        [](float lane) { return lane == 0 || std::isnormal(lane); }),
            "the maximum of a row meets a NaN or a subnormal");
    to[row] = *std::max_element(from, from + source.columns);
  }
}

}  // namespace pto::model
