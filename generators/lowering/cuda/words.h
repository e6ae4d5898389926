#pragma once

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/cuda/ptx.h"

namespace hq::gen {

// How a dense vector divides into a GPU's accesses of 32, 64 or 128 bits.
class Words {
 public:
  explicit Words(Halide::Type vector)
      : element_(vector.element_of()),
        lanes_(std::min(vector.lanes(), 128 / vector.bits())),
        count_(vector.lanes() / lanes_) {}

  static bool fit(Halide::Type vector) {
    const int lanes = vector.lanes();
    return lanes > 1 && std::has_single_bit(static_cast<unsigned>(lanes)) &&
           lanes * vector.bits() >= 32;
  }

  int count() const { return count_; }
  int lanes() const { return lanes_; }

  // Where a vector starts, in words: a variable part and a constant.
  using Start = std::pair<Expr, int64_t>;

  Start start(const Expr& base) const {
    auto [rest, constant] = split_off_constant(ir::simplify(base));
    if (constant % lanes_ != 0) std::tie(rest, constant) = std::pair(base, 0);
    return {ir::simplify(rest / lanes_), constant / lanes_};
  }

  Expr load(const ir::Load& like, const Start& base, int word) const {
    return ir::Load::make(type(), like.name, index(base, word), like.image, like.param,
                          ir::const_true(type().lanes()), alignment());
  }

  ir::Stmt store(const ir::Store& like, const Start& base, int word,
                 const std::vector<Expr>& values) const {
    return ir::Store::make(like.name, pack(values, word), index(base, word), like.param,
                           ir::const_true(type().lanes()), alignment());
  }

  Expr pack(const std::vector<Expr>& values, int word) const {
    std::vector<Expr> quarters(lanes_ / per_quarter());
    for (int lane = 0; lane < lanes_; lane++) {
      const Expr bits = reinterpret(Halide::UInt(element_.bits()), values[word * lanes_ + lane]);
      const Expr placed = Halide::cast<uint32_t>(bits) << shift(lane);
      Expr& quarter = quarters[lane / per_quarter()];
      quarter = quarter.defined() ? quarter | placed : placed;
    }
    if (quarters.size() == 1) return quarters[0];
    return reinterpret(type(), ir::Shuffle::make_concat(quarters));
  }

  void unpack(const Expr& word, std::vector<Expr>& values) const {
    const Expr quarters = reinterpret(Halide::UInt(32, lanes_ / per_quarter()), word);
    Expr quarter;
    for (int lane = 0; lane < lanes_; lane++) {
      if (shift(lane) == 0) {
        quarter = opaque(quarters.type().is_scalar()
                             ? quarters
                             : ir::Shuffle::make_extract_element(quarters, lane / per_quarter()));
      }
      const Expr bits = Halide::cast(Halide::UInt(element_.bits()), quarter >> shift(lane));
      values.push_back(reinterpret(element_, bits));
    }
  }

 private:
  // Halide emits a 128-bit access only for four aligned 32-bit lanes.
  Halide::Type type() const {
    const int bits = lanes_ * element_.bits();
    return bits == 128 ? Halide::UInt(32, 4) : Halide::UInt(bits);
  }
  ir::ModulusRemainder alignment() const { return {type().lanes(), 0}; }
  int per_quarter() const { return 32 / element_.bits(); }
  int shift(int lane) const { return lane % per_quarter() * element_.bits(); }

  Expr index(const Start& base, int word) const {
    const Expr whole = base.first + ir::make_const(base.first.type(), base.second + word);
    return type().is_scalar() ? whole : ir::Ramp::make(whole * 4, ir::make_one(whole.type()), 4);
  }

  Halide::Type element_;
  int lanes_;
  int count_;
};

}  // namespace hq::gen
