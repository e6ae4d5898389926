#include "cli/conversion/joins.h"

#include <map>
#include <string>
#include <unordered_map>

#include "cli/checkpoint/names.h"
#include "cli/conversion/plan.h"

namespace cli {
namespace {

// The usual joins always count: sharing costs next to nothing, and a loader's next version may
// need it.
std::vector<std::string> joined_modules(const Result& result, const Layer& layer) {
  std::vector<std::string> names = usual_joins(result.values.name);
  // A loader holds all routed experts in one module, with a global scale for each.
  if (!experts_of(result.values.name).empty()) return names;
  names.insert(names.end(), layer.vllm.begin(), layer.vllm.end());
  std::erase(names, std::string{kAnyNumber});
  return names;
}

}  // namespace

void join_layers(std::span<Step> steps, std::span<const Layer> layers) {
  std::vector<Result*> results;
  std::vector<size_t> leaders;  // disjoint sets, over `results`
  const auto leader_of = [&](size_t i) {
    while (leaders[i] != i) i = leaders[i] = leaders[leaders[i]];
    return i;
  };
  std::unordered_map<std::string, size_t> first_in;
  for (size_t i = 0; i < steps.size(); i++) {
    if (steps[i].scheme == nullptr) continue;
    for (Result& result : steps[i].results) {
      const size_t own = results.size();
      results.push_back(&result);
      leaders.push_back(own);
      for (const std::string& module : joined_modules(result, layers[i])) {
        const size_t other = leader_of(first_in.try_emplace(module, own).first->second);
        leaders[leader_of(own)] = other;
      }
    }
  }

  std::map<size_t, std::shared_ptr<std::vector<Tile>>> sets;
  for (size_t i = 0; i < results.size(); i++) {
    auto& tiles = sets[leader_of(i)];
    if (tiles == nullptr) tiles = std::make_shared<std::vector<Tile>>();
    tiles->insert(tiles->end(), results[i]->values.tiles.begin(), results[i]->values.tiles.end());
    results[i]->joined = tiles;
  }
}

}  // namespace cli
