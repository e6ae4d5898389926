// Transposed codes whose rows may start at any byte, so that two tiles share a sector of memory.
#pragma once

#include "schedules/cuda/schedule.h"

namespace hq::gen::cuda {

constexpr int kSectorBytes = 32;

class SharedSectors {
 public:
  explicit SharedSectors(const Func& output)
      : output_(output), store_(output.function().definition().values()[0]) {}

  // Writing part of a sector costs far more than writing all of it. So the bytes of a row go to a
  // warp in the order that makes it write whole ones.
  void rotate_rows() const {
    const Expr wraps = y % kTileSide < kSectorBytes && y % kSectorBytes < overhang();
    const Expr shift = select(wraps, kTileSide, 0) - overhang();
    const Expr first = y / kTileSide * kTileSide;
    const Expr row = Halide::unsafe_promise_clamped(y + shift, first, first + kTileSide - 1);
    output_.function().definition().values()[0] =
        store_if_at(at(kMask, row), start(i) + shift + y, at(kValue, row));
  }

  // A sector that leaves the cache half written has to be read first, which stalls the cache.
  BlockPrefetch prefetch() const {
    const Expr row = y * kTileSide;
    return {output_.name(), at(kMask, row) && overhang() != 0, start(i) + row};
  }

 private:
  enum Argument { kMask, kValue };

  Expr at(Argument argument, const Expr& row) const {
    const std::vector<Expr>& arguments = store_.as<Halide::Internal::Call>()->args;
    return Halide::Internal::substitute(y.name(), row, arguments[argument]);
  }

  Expr start(const Expr& column) const {
    const auto stride = [&](int dim) {
      return Halide::cast<int64_t>(output_.output_buffer().dim(dim).stride());
    };
    return column * stride(0) + b * stride(1) + z * stride(3);
  }

  // Columns that are 32 apart have the same one.
  Expr overhang() const { return Halide::cast<int>(start(i % kSectorBytes)) & (kSectorBytes - 1); }

  Func output_;
  Expr store_;
};

}  // namespace hq::gen::cuda
