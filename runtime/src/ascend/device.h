// What generated kernels use on a vector core besides PTO-ISA. It is C++17, which bisheng takes.
#pragma once

// PTO-ISA's simulation needs this first.
#include <cstdint>

// clang-format off
#include <pto/pto-inst.hpp>
// clang-format on

#define HQ_DEVICE AICORE inline __attribute__((always_inline))

namespace hq::ascend {

// ---- Tiles -------------------------------------------------------------------------------------

// A tile's lines are whole blocks of 32 bytes, though only part of one may be in use.
template <typename T, int kCount>
constexpr int kPadded = (kCount * sizeof(T) + 31) / 32 * 32 / sizeof(T);

template <typename T, int kRows, int kColumns>
using Rows = pto::Tile<pto::TileType::Vec, T, kRows, kPadded<T, kColumns>, pto::BLayout::RowMajor,
                       kRows, kColumns>;

template <typename T, int kRows>
using Column =
    pto::Tile<pto::TileType::Vec, T, kPadded<T, kRows>, 1, pto::BLayout::ColMajor, kRows, 1>;

// Moves the first rows and columns of a tile. A load pads each row with zeros to a whole block.
template <bool kIsLoad, typename T, int kRows, int kColumns>
HQ_DEVICE void move_rows(int32_t address, __gm__ T* first, int32_t stride, int32_t rows,
                         int32_t columns) {
  using Shape = pto::Shape<1, 1, 1, pto::DYNAMIC, pto::DYNAMIC>;
  using Stride = pto::Stride<1, 1, 1, pto::DYNAMIC, 1>;
  pto::GlobalTensor<T, Shape, Stride> tensor(first, Shape(rows, columns), Stride(stride));
  pto::Tile<pto::TileType::Vec, T, kRows, kPadded<T, kColumns>, pto::BLayout::RowMajor,
            pto::DYNAMIC, pto::DYNAMIC, pto::SLayout::NoneBox, 512,
            kIsLoad ? pto::PadValue::Zero : pto::PadValue::Null>
      tile(rows, columns);
  pto::TASSIGN(tile, address);
  if constexpr (kIsLoad) {
    pto::TLOAD(tile, tensor);
  } else {
    pto::TSTORE(tensor, tile);
  }
}

// The transfer engine takes no empty tile, and counts the gap between rows in unsigned 32-bit
// bytes. Rows that repeat, run backwards or lie far apart go one by one.
template <bool kIsLoad, typename T, int kRows, int kColumns>
HQ_DEVICE void move_tile(int32_t address, __gm__ uint8_t* tensor, int64_t index, int64_t stride,
                         int32_t rows, int32_t columns) {
  if (rows == 0 || columns == 0) return;
  __gm__ T* first = reinterpret_cast<__gm__ T*>(tensor) + index;
  if (stride >= columns && stride < (int64_t{1} << 29)) {
    move_rows<kIsLoad, T, kRows, kColumns>(address, first, int32_t(stride), rows, columns);
    return;
  }
  for (int32_t row = 0; row < rows; row++) {
    move_rows<kIsLoad, T, 1, kColumns>(address + row * kColumns * int32_t(sizeof(T)),
                                       first + row * stride, columns, 1, columns);
  }
}

template <typename T, int kRows, int kColumns, typename... Arguments>
HQ_DEVICE void load_tile(Arguments... arguments) {
  move_tile<true, T, kRows, kColumns>(arguments...);
}

template <typename T, int kRows, int kColumns, typename... Arguments>
HQ_DEVICE void store_tile(Arguments... arguments) {
  move_tile<false, T, kRows, kColumns>(arguments...);
}

// ---- Scalars, with Halide's meaning ------------------------------------------------------------

HQ_DEVICE int32_t core_index() { return int32_t(get_block_idx()); }

template <typename T>
HQ_DEVICE T element(__gm__ uint8_t* tensor, int64_t index) {
  return reinterpret_cast<__gm__ T*>(tensor)[index];
}

template <typename To, typename From>
HQ_DEVICE To from_bits(From bits) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } both{bits};
  return both.to;
}

template <typename T>
HQ_DEVICE T least(T left, T right) {
  return left < right ? left : right;
}

template <typename T>
HQ_DEVICE T greatest(T left, T right) {
  return left < right ? right : left;
}

// Never negative, and 0 for a divisor of 0.
template <typename T>
HQ_DEVICE T modulo(T dividend, T divisor) {
  const T rest = divisor == 0 ? T(0) : T(dividend % divisor);
  return rest >= T(0) ? rest : divisor > 0 ? T(rest + divisor) : T(rest - divisor);
}

template <typename T>
HQ_DEVICE T quotient(T dividend, T divisor) {
  return divisor == 0 ? T(0) : T((dividend - modulo(dividend, divisor)) / divisor);
}

template <typename T>
HQ_DEVICE T leading_zeros(T value) {
  T count = 0;
  for (int bit = 8 * sizeof(T) - 1; bit >= 0 && (value >> bit & 1) == 0; bit--) count++;
  return count;
}

}  // namespace hq::ascend
