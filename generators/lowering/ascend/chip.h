// What each generation of vector core has, as PTO-ISA documents and implements it.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "lowering/ascend/tile_ir.h"

namespace hq::gen::ascend {

// For each pair of pipes.
constexpr int kEvents = 8;

// A transposition takes multiples of this many rows, and any others on the scalar unit.
constexpr int kTransposedRows = 16;

struct Chip {
  std::string name;
  int buffer_bytes;           // Less the 8 KiB at the top, which PTO-ISA keeps for itself.
  bool orders_vector_pipe;    // Otherwise a vector instruction may overtake one that it depends on.
  bool has_precise_division;  // And square root.
  std::vector<Type> arithmetic_types;
  std::vector<Type> ordered_types;  // Those with a comparison other than equality.
  std::vector<std::pair<Type, Type>> conversions;

  bool converts(Type from, Type to) const;

  // Whether the instruction exists for its types, and in its form with or without a scalar.
  bool has(const Op& op) const;

  // The tile that an instruction needs to work in, if any, without a buffer yet.
  static std::optional<Tile> scratch_for(const Op& op);
};

// "a2a3" or "a5".
const Chip& chip_named(const std::string& name);

}  // namespace hq::gen::ascend
