// The dotted names of tensors and modules.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

namespace cli {

using Globs = std::initializer_list<const char*>;

inline bool matches_any(const std::string& text, Globs globs, int flags = 0) {
  return std::ranges::any_of(
      globs, [&](const char* glob) { return fnmatch(glob, text.c_str(), flags) == 0; });
}

// "a.b" for "a.b.c"; empty for "a".
inline std::string_view parent_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// "c" for "a.b.c".
inline std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// "a.b" for "a.b.weight"; any other tensor's whole name.
inline std::string_view module_of(std::string_view name) {
  return name.ends_with(".weight") ? parent_of(name) : name;
}

inline std::string child_of(std::string_view parent, std::string_view leaf) {
  return std::string(parent).append(parent.empty() ? "" : ".").append(leaf);
}

// "mlp.experts" for "mlp.experts.3.up_proj.weight"; empty for a tensor of no routed expert.
inline std::string_view experts_of(std::string_view name) {
  constexpr std::string_view kPart = ".experts.";
  const size_t at = name.find(kPart);
  return name.substr(0, at == std::string_view::npos ? 0 : at + kPart.size() - 1);
}

// "layers.*.mlp" for "layers.12.mlp".
inline std::string with_numbers_starred(std::string_view name) {
  std::string result;
  for (size_t start = 0; start <= name.size();) {
    const size_t end = std::min(name.find('.', start), name.size());
    const std::string_view part = name.substr(start, end - start);
    const bool is_number = !part.empty() && part.find_first_not_of("0123456789") == part.npos;
    result.append(start > 0 ? "." : "").append(is_number ? "*" : part);
    start = end + 1;
  }
  return result;
}

}  // namespace cli
