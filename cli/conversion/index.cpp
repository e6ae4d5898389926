#include "cli/conversion/index.h"

#include <vector>

#include "cli/io/json.h"

namespace cli {

std::string updated_index(const Checkpoint& checkpoint, std::span<const Step> steps) {
  const std::string& index = checkpoint.index();
  std::string weight_map = "{";  // as text from the start, since it can be tens of megabytes
  const std::string new_line = json::styled_for(index, "\n\t");
  uint64_t total_size = 0;
  std::vector<bool> listed(steps.size());
  const auto list = [&](size_t i) {
    if (listed[i] || steps[i].source->stored.shard->is_side_file) return;
    listed[i] = true;
    for (const safetensors::Entry& result : steps[i].entries()) {
      weight_map.append(weight_map.size() > 1 ? "," : "")
          .append(new_line)
          .append(json::string(result.name));
      weight_map.append(": ").append(json::string(steps[i].source->stored.shard->name));
      total_size += result.bytes;
    }
  };
  for (const json::Member& member : json::members(json::find(index, "weight_map"))) {
    list(checkpoint.find(member.key) - checkpoint.tensors().data());
  }
  // The loaders read a shard's every tensor, also those that the index forgot.
  for (size_t i = 0; i < steps.size(); i++) list(i);
  weight_map += json::styled_for(index, "\n}");

  const std::string_view before = json::find(index, "metadata");
  const std::string metadata =
      json::with(before.starts_with('{') ? before : "{}", "total_size", std::to_string(total_size));
  return json::with(json::with(index, "metadata", metadata), "weight_map", weight_map);
}

}  // namespace cli
