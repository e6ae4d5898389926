#include "cli/families/family.h"

#include <algorithm>
#include <charconv>
#include <span>

#include "cli/checkpoint/names.h"

namespace cli {
namespace {

uint64_t value_of(std::string_view digits) {
  uint32_t value = 0;
  std::from_chars(digits.begin(), digits.end(), value);
  return value;
}

void fill_in(std::string& pattern, std::span<const std::string_view> numbers,
             uint64_t layer_count) {
  for (const std::string_view number : numbers) {
    const size_t at = pattern.find_first_of("*+");
    if (at == pattern.npos) return;
    pattern.replace(
        at, 1,
        pattern[at] == '*' ? std::string(number) : std::to_string(value_of(number) + layer_count));
  }
}

}  // namespace

std::string pattern_of(std::string_view name, std::vector<std::string_view>* numbers) {
  name = module_of(name);
  std::string pattern;
  for (size_t start = 0; start <= name.size();) {
    const size_t end = std::min(name.find('.', start), name.size());
    const std::string_view part = name.substr(start, end - start);
    const size_t digits = part.find_last_not_of("0123456789") + 1;
    const bool is_numbered = digits < part.size() && (digits == 0 || part[digits - 1] == '_');
    pattern.append(start > 0 ? "." : "").append(is_numbered ? part.substr(0, digits) : part);
    if (is_numbered) pattern += '*';
    if (is_numbered && numbers != nullptr) numbers->push_back(part.substr(digits));
    start = end + 1;
  }
  return pattern;
}

std::string_view Family::without_prefix(std::string_view name) const {
  const bool has_prefix = name.starts_with(prefix) && name.substr(prefix.size()).starts_with('.');
  return has_prefix ? name.substr(prefix.size() + 1) : name;
}

const std::string* Family::pattern_for(std::string_view tensor_name) const {
  const auto found = layers.find(pattern_of(without_prefix(tensor_name)));
  return found == layers.end() ? nullptr : &found->first;
}

std::optional<Layer> Family::layer_of(std::string_view tensor_name, uint64_t layer_count) const {
  std::vector<std::string_view> numbers;
  const auto found = layers.find(pattern_of(without_prefix(tensor_name), &numbers));
  if (found == layers.end()) return std::nullopt;
  Layer layer = found->second;
  for (std::string& name : layer.transformers) fill_in(name, numbers, layer_count);
  for (std::string& name : layer.vllm) fill_in(name, numbers, layer_count);
  // The layers that share such a name are kept together, so a wrong guess names another of them.
  for (const std::string& name : std::vector(layer.vllm)) {
    const size_t at = name.find(kAnyNumber);
    if (at == name.npos || name.size() == 1) continue;
    for (const std::string_view number : numbers) {
      layer.vllm.push_back(std::string(name).replace(at, 1, number));
    }
  }
  return layer;
}

}  // namespace cli
