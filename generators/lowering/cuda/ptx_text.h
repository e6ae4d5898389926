// Edits to the text of a PTX module.
#pragma once

#include <regex>
#include <string>

namespace hq::gen {

// Replaces the text `start` wherever the pattern `rest` follows it. A search for the whole pattern
// would take a tenth of a kernel's generation.
inline void replace_all(std::string& ptx, const std::string& start, const std::string& rest,
                        const std::string& replacement) {
  size_t at = ptx.find(start);
  if (at == std::string::npos) return;
  const std::regex pattern(rest);
  for (; at != std::string::npos; at = ptx.find(start, at + 1)) {
    std::cmatch match;
    if (std::regex_search(ptx.c_str() + at + start.size(), ptx.c_str() + ptx.size(), match, pattern,
                          std::regex_constants::match_continuous)) {
      ptx.replace(at, start.size() + match.length(), match.format(replacement));
    }
  }
}

// `$1` in the replacement is the call's argument, if it has one.
inline void replace_calls(std::string& ptx, const std::string& function,
                          const std::string& replacement) {
  replace_all(ptx, ".extern .func", "[^;]*" + function + "[^;]*;", "");
  replace_all(ptx, "{ // callseq",
              R"((?:[^}]*\[param0(?:\+0)?\], (%\w+);)?[^}]*)" + function + R"([^}]*\}.*)",
              replacement);
}

}  // namespace hq::gen
