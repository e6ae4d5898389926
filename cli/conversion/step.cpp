#include "cli/conversion/step.h"

#include <utility>

namespace cli {

std::vector<safetensors::Entry> Step::entries() const {
  std::vector<safetensors::Entry> all;
  for (const auto& [values, joined] : results) {
    if (scheme == nullptr) {
      all.push_back(
          {values.name, source->encoding ? "BF16" : source->stored.entry->dtype, values.shape});
      continue;
    }
    LayerTensors layer = scheme->tensors_of(values.name, values.shape, source->dtype());
    all.push_back(std::move(layer.codes));
    all.push_back(std::move(layer.scales));
    if (layer.global_scale) all.push_back(std::move(*layer.global_scale));
    if (layer.shape) all.push_back(std::move(*layer.shape));
  }
  for (safetensors::Entry& entry : all) entry.bytes = safetensors::bytes_needed(entry);
  return all;
}

std::set<const Shard*> shards_read_by(std::span<const Step> steps) {
  std::set<const Shard*> shards;
  for (const Step& step : steps) {
    shards.insert(step.source->stored.shard);
    for (const auto& [values, joined] : step.results) {
      for (const Tile& tile : joined ? *joined : values.tiles) {
        for (const Shard* shard : tile.source->shards()) shards.insert(shard);
      }
    }
  }
  return shards;
}

}  // namespace cli
