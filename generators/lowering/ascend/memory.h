// Loads and stores of whole tiles: of stages, which live in the unified buffer, and of tensors.
// Tiles come and go as one row of lanes.
#pragma once

#include <map>
#include <string>

#include "lowering/ascend/builder.h"
#include "lowering/ascend/double_buffers.h"
#include "lowering/ascend/lanes.h"
#include "lowering/common/ir.h"

namespace hq::gen::ascend {

// The type that a tile holds values of `type` in.
Type lane_type(Type type);

class Memory {
 public:
  explicit Memory(Builder& builder) : builder_(builder), double_buffers_(builder) {}

  // After the last statement.
  void close() { double_buffers_.close(); }

  void allocate(const ir::Allocate& stage);
  bool is_stage(const std::string& name) const { return stages_.contains(name); }

  // Places in a stage are worked out through these, so that they can be verified.
  void define(const std::string& name, const Expr& value);
  void count_to(const std::string& loop, const Expr& extent);

  // Halide does not always see that an index such as y / 128 is the same all over a tile.
  Expr simplify_indices(const Expr& value, Shape whole) const;

  // The lanes of a stage at `index`, which must follow each other.
  Tile view(const std::string& stage, const Expr& index, Shape shape) const;

  // The same, or evenly spaced ones. Such reads share some work, until forget().
  Tile read(const std::string& stage, const Expr& index, Shape shape);
  void forget() { transposed_.clear(); }

  Tile load(const MaskedLoad& input, Shape shape);
  Tile load_nibbles(const MaskedLoad& input, Shape shape);

  // The part of the tile that store() will write. It is worked out first, to skip empty tiles.
  Transfer region(const std::string& tensor, const Expr& inside, const Expr& index, Shape shape);
  void store(Transfer transfer, const Expr& index, Type type, const Tile& value, Shape shape);
  void store_nibbles(Transfer transfer, const Expr& index, const Tile& value, Shape shape);

 private:
  Expr first_element(const Expr& index) const;
  Tile load_rows(const Transfer& part, Type type, Shape shape);
  Tile row_of_transposed(const Tile& source, int row);
  Tile gather(const MaskedLoad& input, Shape shape);

  Builder& builder_;
  DoubleBuffers double_buffers_;
  std::vector<std::pair<Tile, Tile>> transposed_;  // Each with its source.
  std::map<std::string, Tile> stages_;
  std::map<std::string, Expr> lets_;
  std::map<std::string, int64_t> extents_;  // Of the loops where it is constant.
};

}  // namespace hq::gen::ascend
