#include "cli/commands/goldens.h"

#include <zlib.h>

#include <sstream>
#include <stdexcept>

namespace cli {

Goldens::Goldens(std::string_view text) {
  constexpr std::string_view kVersionLine = "halquant-digests 1";
  std::istringstream lines{std::string(text)};
  std::string line;
  if (!std::getline(lines, line) || line != kVersionLine) {
    throw std::invalid_argument("the goldens must start with " + std::string(kVersionLine));
  }
  while (std::getline(lines, line)) {
    if (line.starts_with('#')) continue;
    std::istringstream words(line);
    std::string workload;
    words >> workload >> std::hex;
    for (uint32_t digest = 0; words >> digest;) digests_[workload].push_back(digest);
  }
}

std::string Goldens::judge(const std::string& workload,
                           const std::vector<std::vector<std::byte>>& outputs) const {
  const auto found = digests_.find(workload);
  if (found == digests_.end()) return "no golden";
  if (found->second.size() != outputs.size()) return "wrong number of outputs";
  for (size_t i = 0; i < outputs.size(); i++) {
    const auto* bytes = reinterpret_cast<const Bytef*>(outputs[i].data());
    if (crc32_z(0, bytes, outputs[i].size()) != found->second[i]) {
      return "output " + std::to_string(i) + " differs";
    }
  }
  return {};
}

}  // namespace cli
