#include "cli/conversion/experts.h"

#include <algorithm>
#include <unordered_map>

#include "cli/checkpoint/names.h"
#include "cli/io/text.h"

namespace cli {
namespace {

using Member = ExpertStack::Member;

// What precedes the ending, if the name has it as whole parts.
std::optional<std::string> head_of(std::string_view name, const std::string& ending) {
  if (!name.ends_with(ending)) return std::nullopt;
  name.remove_suffix(ending.size());
  return name.empty() || name.ends_with('.') ? std::optional<std::string>(name) : std::nullopt;
}

std::string layer_ending(std::string part, uint64_t expert) {
  return part.replace(part.find('*'), 1, std::to_string(expert)) + ".weight";
}

// Of one projection, if the tensor has this order.
std::optional<Block> sides_of(const Sizes& shape, const Member& member, bool transposed) {
  const uint64_t outputs = shape[transposed ? 2 : 1];
  if (outputs % member.parts.size() != 0) return std::nullopt;
  return Block{outputs / member.parts.size(), shape[transposed ? 1 : 2]};
}

// Whether each projection up is the transpose, in shape, of the one down.
bool agree(std::span<const Sizes> shapes, const ExpertStack& stack, bool transposed) {
  const std::optional<Block> down = sides_of(shapes.back(), stack.members.back(), transposed);
  for (size_t i = 0; down && i + 1 < shapes.size(); i++) {
    const std::optional<Block> up = sides_of(shapes[i], stack.members[i], transposed);
    if (!up || up->rows != down->columns || up->columns != down->rows ||
        shapes[i][0] != shapes.back()[0]) {
      return false;
    }
  }
  return down.has_value();
}

// Empty if one is missing, or no stack of matrices.
std::vector<Sizes> shapes_of(const Checkpoint& checkpoint, const ExpertStack& stack,
                             const std::string& head) {
  std::vector<Sizes> shapes;
  for (const Member& member : stack.members) {
    const StoredTensor* tensor = checkpoint.find(head + member.ending);
    if (tensor == nullptr || tensor->entry->shape.size() != 3 || tensor->entry->bytes == 0)
      return {};
    shapes.push_back(tensor->entry->shape);
  }
  return shapes;
}

// Where a projection of an expert lies in the stacked tensor.
Band place_of(const StackedExperts& stacked, size_t part, uint64_t expert) {
  const auto [outputs, inputs] = stacked.layer;
  return stacked.transposed
             ? Band{expert * inputs, part * outputs, inputs, outputs}
             : Band{(expert * stacked.member->parts.size() + part) * outputs, 0, outputs, inputs};
}

// The values at `place`, as [out, in] and from this row on.
Tile upright(const Values& stacked, const Band& place, bool transposed, uint64_t row) {
  Tile tile = stacked.tiles.front().part(place);
  if (transposed) tile = tile.turned();
  tile.place.row = row;
  tile.place.column = 0;
  return tile;
}

using SourcesByName = std::unordered_map<std::string, const Source*>;

Restacked gather(const StackedExperts& stacked, const SourcesByName& layers) {
  const Source& first = *layers.at(stacked.layer_name(0, 0));
  const size_t parts = stacked.member->parts.size();
  Restacked result{{stacked.head + stacked.member->ending, {}, {}}, {}};
  uint64_t experts = 0;
  for (; layers.contains(stacked.layer_name(0, experts)); experts++) {
    for (size_t part = 0; part < parts; part++) {
      const auto found = layers.find(stacked.layer_name(part, experts));
      if (found == layers.end() || found->second->shape != first.shape) {
        throw first.stored.failure("cannot be stacked again: there is no " +
                                       quote(stacked.layer_name(part, experts)) + " of its shape",
                                   ExitCode::kBadInput);
      }
      result.sources.push_back(found->second);
      result.values.tiles.push_back(
          {found->second, place_of(stacked, part, experts), 0, 0, stacked.transposed});
    }
  }
  result.values.shape = {experts, parts * stacked.layer.rows, stacked.layer.columns};
  if (stacked.transposed) std::swap(result.values.shape[1], result.values.shape[2]);
  return result;
}

}  // namespace

std::optional<StackedExperts> StackedExperts::find(const Checkpoint& checkpoint,
                                                   const Family& family, const std::string& name) {
  for (const ExpertStack& stack : family.expert_stacks) {
    for (size_t i = 0; i < stack.members.size(); i++) {
      const std::optional<std::string> head = head_of(name, stack.members[i].ending);
      const std::vector<Sizes> shapes =
          head ? shapes_of(checkpoint, stack, *head) : std::vector<Sizes>();
      for (const bool transposed : {stack.transposed, !stack.transposed}) {
        if (!head || shapes.empty() || !agree(shapes, stack, transposed)) continue;
        const std::optional<Block> layer = sides_of(shapes[i], stack.members[i], transposed);
        if (layer) return StackedExperts{*head, &stack.members[i], transposed, *layer};
      }
    }
  }
  return std::nullopt;
}

std::string StackedExperts::layer_name(size_t part, uint64_t expert) const {
  return head + layer_ending(member->parts[part], expert);
}

std::vector<Values> StackedExperts::split(const Values& stacked) const {
  std::vector<Values> layers;
  for (uint64_t expert = 0; expert < stacked.shape[0]; expert++) {
    for (size_t part = 0; part < member->parts.size(); part++) {
      layers.push_back({layer_name(part, expert),
                        {layer.rows, layer.columns},
                        {upright(stacked, place_of(*this, part, expert), transposed, 0)}});
    }
  }
  return layers;
}

Values StackedExperts::by_outputs(const Values& stacked) const {
  const uint64_t rows = layer.rows * member->parts.size();
  Values result{stacked.name, {stacked.shape[0], rows, layer.columns}, {}};
  for (uint64_t expert = 0; expert < stacked.shape[0]; expert++) {
    const Band matrix{expert * stacked.shape[1], 0, stacked.shape[1], stacked.shape[2]};
    result.tiles.push_back(upright(stacked, matrix, transposed, expert * rows));
  }
  return result;
}

std::vector<Restacked> restack(std::span<const Source> sources, const Family& family) {
  // gpt-oss's gates and ups alternate, and nothing splits it.
  const auto splits = [](const auto& scheme) { return scheme.second.form == kSplitForm; };
  if (std::ranges::none_of(family.schemes, splits)) return {};
  SourcesByName layers;
  for (const Source& source : sources) {
    if (source.dtype() != HQ_BF16 || source.shape.size() != 2 || source.is_companion) continue;
    if (source.stored.entry->bytes == 0 || source.stored.shard->is_side_file) continue;
    std::string name = Values::of(source).name;
    if (family.pattern_for(name) == nullptr) layers.emplace(std::move(name), &source);
  }
  std::vector<Restacked> all;
  for (const auto& [name, source] : layers) {
    for (const ExpertStack& stack : family.expert_stacks) {
      const auto is_first = [&](const Member& member) {
        return head_of(name, layer_ending(member.parts.front(), 0)).has_value();
      };
      const auto member = std::ranges::find_if(stack.members, is_first);
      if (member == stack.members.end()) continue;
      const std::string head =
          name.substr(0, name.size() - layer_ending(member->parts[0], 0).size());
      all.push_back(
          gather({head, &*member, stack.transposed, {source->shape[0], source->shape[1]}}, layers));
      break;  // a later stack is another naming of the same
    }
  }
  return all;
}

}  // namespace cli
