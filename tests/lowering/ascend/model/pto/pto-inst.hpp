// A stand-in for PTO-ISA, with just the instructions and the forms of them that halquant emits.
// It is written from their documented behaviour, and is no part of Huawei's library.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "machine.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are the compiler's own words on a chip.
#define __global__
#define __gm__
// NOLINTEND(bugprone-reserved-identifier)
#define AICORE

struct half {
  uint16_t bits;
};

struct bfloat16_t {
  uint16_t bits;
};

constexpr auto PIPE_S = pto::model::Pipe::kScalar;
constexpr auto PIPE_V = pto::model::Pipe::kVector;
constexpr auto PIPE_MTE2 = pto::model::Pipe::kLoad;
constexpr auto PIPE_MTE3 = pto::model::Pipe::kStore;
constexpr auto PIPE_ALL = pto::model::Pipe::kAll;
enum { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

using pto::model::set_flag;
using pto::model::wait_flag;
inline void pipe_barrier(pto::model::Pipe pipe) { pto::model::barrier(pipe); }
inline int get_block_idx() { return pto::model::core_index(); }

namespace pto {

// Static, because the build defines PTO_MODEL_A5 for the kernels of one chip alone.
namespace cpu_sim {
static inline void set_execution_context(int core, int /*subblock*/) {
  model::start_core(core, PTO_MODEL_A5);
}
}  // namespace cpu_sim

constexpr int DYNAMIC = -1;
enum class TileType { Vec };
enum class BLayout { RowMajor, ColMajor };
enum class SLayout { NoneBox };
enum class PadValue { Null, Zero };
enum class RoundMode { CAST_RINT };
enum class SaturationMode { ON, OFF };
enum class DivAlgorithm { DEFAULT, HIGH_PRECISION };
enum class SqrtAlgorithm { DEFAULT, HIGH_PRECISION };
enum class MaskPattern { P0101, P1010, P0001, P0010, P0100, P1000 };
using CmpMode = model::Comparison;

namespace model {

template <typename T>
constexpr Type type_of() {
  if (std::is_same_v<T, float>) return Type::kF32;
  if (std::is_same_v<T, half>) return Type::kF16;
  if (std::is_same_v<T, bfloat16_t>) return Type::kBf16;
  if (std::is_same_v<T, uint16_t>) return Type::kU16;
  if (std::is_same_v<T, int32_t>) return Type::kI32;
  if (std::is_same_v<T, uint32_t>) return Type::kU32;
  if (std::is_same_v<T, int16_t>) return Type::kI16;
  if (std::is_same_v<T, uint8_t>) return Type::kU8;
  return std::is_same_v<T, int8_t> ? Type::kI8 : throw "the model has no tiles of this type";
}

// Instructions are templates on these two, rather than on tiles, so that they compile quickly.
template <typename T>
struct RowsOf : View {};

template <typename T>
struct ColumnOf : View {};

// A scalar must have the very type of the lanes.
template <typename T>
uint32_t bits_of(T scalar) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 2);
  uint32_t bits = 0;
  std::memcpy(&bits, &scalar, sizeof(scalar));
  return bits;
}

}  // namespace model

template <TileType, typename T, int kRows, int kColumns, BLayout kLayout, int kValidRows,
          int kValidColumns, SLayout = SLayout::NoneBox, int = 512, PadValue kPad = PadValue::Null>
struct Tile
    : std::conditional_t<kLayout == BLayout::RowMajor, model::RowsOf<T>, model::ColumnOf<T>> {
  static constexpr bool kIsRows = kLayout == BLayout::RowMajor;
  static constexpr PadValue kPadding = kPad;
  static constexpr model::Type kType = model::type_of<T>();
  static_assert((kIsRows ? kColumns : kRows) * sizeof(T) % 32 == 0 && (kIsRows || kColumns == 1));
  static_assert(kValidRows <= kRows && kValidColumns <= kColumns && kRows < 4096);

  explicit Tile(int valid_rows = kValidRows, int valid_columns = kValidColumns) {
    static_cast<model::View&>(*this) =
        kIsRows
            ? model::View{kType, -1, valid_rows <= kRows ? valid_rows : -1, valid_columns, kColumns}
            : model::View{kType, -1, 1, valid_rows, kRows};
  }

  void SetValue(int lane, T value) { model::set_value(*this, lane, model::bits_of(value)); }
};

template <int...>
struct Shape {
  Shape(int valid_rows, int valid_columns) : rows(valid_rows), columns(valid_columns) {}
  int rows;
  int columns;
};

template <int...>
struct Stride {
  explicit Stride(int elements) : of_rows(elements) {}
  int of_rows;
};

template <typename T, typename AnyShape, typename AnyStride>
struct GlobalTensor : model::Tensor {
  GlobalTensor(T* data, AnyShape shape, AnyStride strides)
      : model::Tensor{data, shape.rows, shape.columns, strides.of_rows} {}
};

using model::ColumnOf;
using model::RowsOf;

inline void TASSIGN(model::View& tile, int address) { tile.address = address; }

template <typename AnyTile, typename T, typename... Layout>
void TLOAD(AnyTile& tile, GlobalTensor<T, Layout...>& tensor) {
  static_assert(AnyTile::kPadding == PadValue::Zero);
  model::load(static_cast<RowsOf<T>&>(tile), tensor);
}

template <typename T, typename... Layout>
void TSTORE(GlobalTensor<T, Layout...>& tensor, RowsOf<T>& tile) {
  model::store(tensor, tile);
}

#define PTO_MODEL_WITH_TILE(NAME, operation)                           \
  template <typename T>                                                \
  void NAME(RowsOf<T>& result, RowsOf<T>& left, RowsOf<T>& right) {    \
    model::compute(model::Arithmetic::operation, result, left, right); \
  }
#define PTO_MODEL_WITH_SCALAR(NAME, operation)                                         \
  template <typename T>                                                                \
  void NAME(RowsOf<T>& result, RowsOf<T>& left, std::common_type_t<T> right) {         \
    model::compute(model::Arithmetic::operation, result, left, model::bits_of(right)); \
  }
#define PTO_MODEL_BY_ROW(NAME, operation)                                      \
  template <typename T>                                                        \
  void NAME(RowsOf<T>& result, RowsOf<T>& left, RowsOf<T>& blocks) {           \
    model::compute_by_row(model::Arithmetic::operation, result, left, blocks); \
  }

PTO_MODEL_WITH_TILE(TADD, kAdd)
PTO_MODEL_WITH_TILE(TSUB, kSub)
PTO_MODEL_WITH_TILE(TMUL, kMul)
PTO_MODEL_WITH_TILE(TMIN, kMin)
PTO_MODEL_WITH_TILE(TMAX, kMax)
PTO_MODEL_WITH_TILE(TAND, kAnd)
PTO_MODEL_WITH_TILE(TOR, kOr)
PTO_MODEL_WITH_SCALAR(TADDS, kAdd)
PTO_MODEL_WITH_SCALAR(TMULS, kMul)
PTO_MODEL_WITH_SCALAR(TMINS, kMin)
PTO_MODEL_WITH_SCALAR(TMAXS, kMax)
PTO_MODEL_WITH_SCALAR(TSHLS, kShiftLeft)
PTO_MODEL_WITH_SCALAR(TSHRS, kShiftRight)
PTO_MODEL_BY_ROW(TROWEXPANDADD, kAdd)
PTO_MODEL_BY_ROW(TROWEXPANDSUB, kSub)
PTO_MODEL_BY_ROW(TROWEXPANDMUL, kMul)
PTO_MODEL_BY_ROW(TROWEXPANDMIN, kMin)
PTO_MODEL_BY_ROW(TROWEXPANDMAX, kMax)

// On A5 only the precise forms are modelled. A2/A3 has no others, and is taken to round correctly.
template <DivAlgorithm kAlgorithm = DivAlgorithm::DEFAULT>
static void TDIV(RowsOf<float>& result, RowsOf<float>& left, RowsOf<float>& right) {
  static_assert((kAlgorithm == DivAlgorithm::HIGH_PRECISION) == PTO_MODEL_A5);
  model::compute(model::Arithmetic::kDiv, result, left, right);
}

template <DivAlgorithm kAlgorithm = DivAlgorithm::DEFAULT>
static void TROWEXPANDDIV(RowsOf<float>& result, RowsOf<float>& left, RowsOf<float>& blocks) {
  static_assert((kAlgorithm == DivAlgorithm::HIGH_PRECISION) == PTO_MODEL_A5);
  model::compute_by_row(model::Arithmetic::kDiv, result, left, blocks);
}

template <SqrtAlgorithm kAlgorithm = SqrtAlgorithm::DEFAULT>
static void TSQRT(RowsOf<float>& result, RowsOf<float>& source) {
  static_assert((kAlgorithm == SqrtAlgorithm::HIGH_PRECISION) == PTO_MODEL_A5);
  model::square_root(result, source);
}

template <typename T>
void TEXPANDS(RowsOf<T>& result, T scalar) {
  model::fill(result, model::bits_of(scalar));
}

template <typename T>
void TMOV(RowsOf<T>& result, RowsOf<T>& source) {
  model::move(result, source);
}

template <typename To, typename From>
void TCVT(RowsOf<To>& result, RowsOf<From>& source, RoundMode /*mode*/, SaturationMode saturation) {
  model::convert(result, source, saturation == SaturationMode::ON);
}

template <typename T>
void TCMP(RowsOf<uint8_t>& mask, RowsOf<T>& left, RowsOf<T>& right, CmpMode mode) {
  model::compare(mode, mask, left, right);
}

template <typename T>
void TCMPS(RowsOf<uint8_t>& mask, RowsOf<T>& left, T right, CmpMode mode) {
  model::compare(mode, mask, left, model::bits_of(right));
}

template <typename T>
void TSEL(RowsOf<T>& result, RowsOf<uint8_t>& mask, RowsOf<T>& if_set, RowsOf<T>& if_clear,
          RowsOf<uint32_t>& scratch) {
  model::select(result, mask, if_set, if_clear, scratch);
}

template <typename T>
void TROWEXPAND(RowsOf<T>& result, ColumnOf<T>& column) {
  model::expand_rows(result, column);
}

template <typename T>
void TCOLEXPAND(RowsOf<T>& result, RowsOf<T>& row) {
  model::expand_columns(result, row);
}

template <typename T>
void TROWMAX(ColumnOf<T>& column, RowsOf<T>& source, RowsOf<T>& scratch) {
  model::row_maximum(column, source, scratch);
}

template <typename Result, typename Source, MaskPattern kPattern>
void TGATHER(Result& result, Source& source) {
  static_assert(Result::kType == Source::kType);
  constexpr int kNumber = static_cast<int>(kPattern);
  model::pick(result, source, kNumber < 2 ? 2 : 4, kNumber < 2 ? kNumber : kNumber - 2);
}

template <typename T>
void TTRANS(RowsOf<T>& result, RowsOf<T>& source, RowsOf<T>& scratch) {
  model::transpose(result, source, scratch);
}

}  // namespace pto
