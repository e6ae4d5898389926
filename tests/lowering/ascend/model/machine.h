// One vector core, as far as the generated kernels use it. It is stricter than a chip: whatever a
// chip would do silently, or might do in more than one way, ends the process with a message.
#pragma once

#include <cstdint>

namespace pto::model {

enum class Type { kF32, kF16, kBf16, kI32, kU32, kI16, kU16, kU8, kI8 };
enum class Pipe { kScalar, kVector, kLoad, kStore, kAll };

// A tile. A column is given as the one row that it lies as.
struct View {
  Type type;
  int address;
  int rows;
  int columns;
  int pitch;  // In elements.
};

struct Tensor {
  void* first;
  int rows;
  int columns;
  int64_t stride;
};

// The unified buffer then holds nothing of use.
void start_core(int index, bool is_a5);
int core_index();

void set_flag(Pipe from, Pipe to, int event);
void wait_flag(Pipe from, Pipe to, int event);
void barrier(Pipe pipe);

void load(const View& tile, const Tensor& tensor);
void store(const Tensor& tensor, const View& tile);
// A scalar of 16 bits is the low half of `bits`.
void set_value(const View& tile, int lane, uint32_t bits);

enum class Arithmetic { kAdd, kSub, kMul, kDiv, kMin, kMax, kAnd, kOr, kShiftLeft, kShiftRight };
enum class Comparison { EQ, NE, LT, LE, GT, GE };

void fill(const View& result, uint32_t bits);
void move(const View& result, const View& source);
void convert(const View& result, const View& source, bool saturates);
void square_root(const View& result, const View& source);
void compute(Arithmetic operation, const View& result, const View& left, const View& right);
void compute(Arithmetic operation, const View& result, const View& left, uint32_t right_bits);
void compute_by_row(Arithmetic operation, const View& result, const View& left, const View& blocks);
void compare(Comparison comparison, const View& mask, const View& left, const View& right);
void compare(Comparison comparison, const View& mask, const View& left, uint32_t right_bits);
void select(const View& result, const View& mask, const View& if_set, const View& if_clear,
            const View& scratch);

void expand_rows(const View& result, const View& column);
void expand_columns(const View& result, const View& row);
void row_maximum(const View& column, const View& source, const View& scratch);
void pick(const View& result, const View& source, int stride, int phase);
void transpose(const View& result, const View& source, const View& scratch);

}  // namespace pto::model
