#include "cli/reading/source.h"

#include <utility>

#include "cli/checkpoint/tensor_kinds.h"

namespace cli {

hq_dtype Source::dtype() const { return encoding ? HQ_BF16 : float_dtype(*stored.entry); }

uint64_t Source::stored_bytes(uint64_t elements) const {
  if (encoding) return has_4_bit_codes(encoding->format) ? elements / 2 : elements;
  return dtype() == kNoFloat ? elements : elements * hq_dtype_bits(dtype()) / 8;
}

std::vector<const Shard*> Source::shards() const {
  if (!encoding) return {stored.shard};
  std::vector all = {stored.shard, encoding->scales.shard, encoding->stored_global_scale.shard};
  std::erase(all, nullptr);
  return all;
}

Band Tile::in_source() const {
  return transposed ? Band{source_row, source_column, place.columns, place.rows}
                    : Band{source_row, source_column, place.rows, place.columns};
}

Tile Tile::part(const Band& band) const {
  uint64_t down = band.row - place.row;
  uint64_t across = band.column - place.column;
  if (transposed) std::swap(down, across);
  return {source, band, source_row + down, source_column + across, transposed};
}

Tile Tile::turned() const {
  return {source,
          {place.column, place.row, place.columns, place.rows},
          source_row,
          source_column,
          !transposed};
}

std::vector<Tile> Tile::bands(Block block) const {
  // A transposed band takes a read for each of its columns, so it should have many rows.
  std::vector<Tile> parts;
  for (const Band& band :
       bands_of(place, block, transposed ? kMostBandElements : kUsualBandElements)) {
    parts.push_back(part(band));
  }
  return parts;
}

Values Values::of(const Source& source) {
  const safetensors::Entry& entry = *source.stored.entry;
  Values values{entry.name, source.shape, {}};
  if (source.encoding && leaf_of(entry.name) == "weight_packed") {
    values.name = child_of(parent_of(entry.name), "weight");
  }
  if (source.encoding && is_in_blocks(entry)) {
    // gpt-oss quantizes each expert as [out, in], and stores a float one as [in, out].
    values.name.resize(values.name.size() - kBlocksEnding.size());
    std::swap(values.shape[1], values.shape[2]);
    const auto [rows, columns] = std::pair(values.shape[1], values.shape[2]);
    for (uint64_t expert = 0; entry.bytes > 0 && expert < values.shape[0]; expert++) {
      values.tiles.push_back(
          {&source, {expert * rows, 0, rows, columns}, expert * columns, 0, /*transposed=*/true});
    }
  } else if (source.dtype() == kNoFloat) {
    values.tiles = {{&source, {0, 0, 1, entry.bytes}}};
  } else if (entry.bytes > 0) {
    uint64_t rows = 1;
    for (size_t axis = 0; axis + 1 < source.shape.size(); axis++) rows *= source.shape[axis];
    values.tiles = {{&source, {0, 0, rows, source.columns()}}};
  }
  return values;
}

std::vector<Source> plain_sources(const Checkpoint& checkpoint) {
  std::vector<Source> sources;
  sources.reserve(checkpoint.tensors().size());
  for (const StoredTensor& tensor : checkpoint.tensors())
    sources.push_back({tensor, tensor.entry->shape});
  return sources;
}

void open_shards_of(const Source& source, OpenShards& shards) {
  for (const Shard* shard : source.shards()) shards.open(*shard);
}

}  // namespace cli
