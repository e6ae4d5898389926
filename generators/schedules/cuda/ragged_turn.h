// How a thread block writes the transposed codes of a tile, if their rows may start anywhere.
//
// The second-level cache takes one request a cycle, however few its bytes. So a warp writes all the
// aligned words of a row at once, and the few bytes that are left go singly.
#pragma once

#include "backend/markers.h"
#include "schedules/schedule.h"

namespace hq::gen::cuda {

class RaggedTurn {
 public:
  static constexpr int kThreads = 512;
  static constexpr int kWordSteps = kTileSide * kTileSide / 4 / kThreads;
  static constexpr int kSteps = kWordSteps + 2;

  // From here on, `i` counts the threads, and `y` their steps. The transposed rows have `length`.
  static void redefine(const Func& output, const Expr& length) {
    Expr& store = output.function().definition().values()[0];
    const Expr task = y % kSteps;
    const RaggedTurn for_word(output, (task * (kThreads / 32) + i / 32) % kTileSide);
    const RaggedTurn for_byte(output, i / 4);
    // Only the first word, which wraps around, and the one at the end of the tensor can be broken.
    const Expr last = clamp((length - for_byte.first_row_ + for_byte.overhang_) / 4, 0, 31);
    store = uniform_select(task < kWordSteps, for_word.word(i % 32),
                           for_byte.byte(select(task == kWordSteps, 0, last), i % 4));
  }

 private:
  RaggedTurn(const Func& output, const Expr& column)
      : store_(output.function().definition().values()[0]), column_(column) {
    const auto stride = [&](int dim) {
      return Halide::cast<int64_t>(output.output_buffer().dim(dim).stride());
    };
    offset_ = column * stride(0) + b * stride(1) + z * stride(3);
    address_ = address_of(output.name()) + offset_;
    overhang_ = Halide::cast<int>(address_ & 3) % 4;
  }

  Expr row_of(const Expr& word, const Expr& byte) const {
    return first_row_ + (4 * word + byte - overhang_) % kTileSide;
  }

  // Argument `n` of the output's store_if(), for one row of the column.
  Expr part(int n, const Expr& row) const {
    const Expr& original = store_.as<Halide::Internal::Call>()->args[n];
    return Halide::Internal::substitute({{i.name(), column_}, {y.name(), row}}, original);
  }

  Expr is_whole(const Expr& word) const {
    return 4 * word >= overhang_ && part(0, row_of(word, 3));
  }

  Expr word(const Expr& index) const {
    // Threads start at different bytes, or they would collide in the banks of shared memory.
    Expr bits = Halide::cast<uint32_t>(0);
    for (int n = 0; n < 4; n++) {
      const Expr place = (index / 2 + n) % 4;
      bits = bits | Halide::cast<uint32_t>(part(1, row_of(index, place)))
                        << Halide::cast<uint32_t>(8 * place);
    }
    return store_word_if(is_whole(index), address_ + row_of(index, 0), bits, store_.type());
  }

  Expr byte(const Expr& word, const Expr& index) const {
    const Expr row = row_of(word, index);
    return store_if_at(!is_whole(word) && part(0, row), offset_ + row, part(1, row));
  }

  Expr store_;
  Expr column_;
  Expr first_row_ = y / kSteps * kTileSide;
  Expr offset_;    // Of the column's row in the output.
  Expr address_;   // Of the same.
  Expr overhang_;  // By how many bytes that is past a word.
};

}  // namespace hq::gen::cuda
