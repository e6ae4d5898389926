// A checkpoint's tensors as values, however they are stored.
#pragma once

#include <halquant/halquant.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/checkpoint/checkpoint.h"
#include "cli/conversion/bands.h"

namespace cli {

// How stored codes become values.
struct Encoding {
  enum class Packing {
    kUsual,      // as the library takes them
    kExcess128,  // int8, with 128 added
    kRowPairs,   // int4 in two's complement, a byte holding two rows' codes
  };

  hq_format format = 0;
  Packing packing = Packing::kUsual;
  StoredTensor scales = {};
  Block block = {};          // that a scale covers, in each matrix of a batch
  bool one_for_all = false;  // the same scale serves every matrix of a batch
  StoredTensor stored_global_scale = {};
  float global_scale = 1;
};

struct Source {
  StoredTensor stored;
  Sizes shape;  // of the values, in the order in which they are stored
  std::optional<Encoding> encoding = {};
  bool is_companion = false;  // it holds another tensor's scales or the like, and no values

  const std::string& stored_name() const { return stored.entry->name; }

  // That in which its values are read. kNoFloat if they are only bytes to us.
  hq_dtype dtype() const;
  uint64_t columns() const { return shape.empty() ? 1 : shape.back(); }
  uint64_t stored_bytes(uint64_t elements) const;

  // Those that its values depend on.
  std::vector<const Shard*> shards() const;
};

// A rectangle of values, and where a source has it. Leading dimensions make the rows of both.
struct Tile {
  const Source* source;
  Band place;
  uint64_t source_row = 0;
  uint64_t source_column = 0;
  bool transposed = false;

  Band in_source() const;
  Tile part(const Band& band) const;  // of `place`
  Tile turned() const;                // the same values in the transposed matrix
  std::vector<Tile> bands(Block block = {}) const;
  uint64_t stored_bytes() const { return source->stored_bytes(place.elements()); }
};

// A tensor as an unquantized model has it.
struct Values {
  std::string name;
  Sizes shape;
  std::vector<Tile> tiles;

  static Values of(const Source& source);
};

// One for each of the checkpoint's tensors, taken as it is.
std::vector<Source> plain_sources(const Checkpoint& checkpoint);

// The same with codes and their scales paired, whichever tool wrote them. Fails on scales that are
// absent or do not fit, and on any kind of quantization that it would get wrong.
std::vector<Source> decoded_sources(const Checkpoint& checkpoint);

void open_shards_of(const Source& source, OpenShards& shards);

}  // namespace cli
