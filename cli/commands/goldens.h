// The digests of what PyTorch makes of the built-in workloads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

// The text of tests/goldens/digests.txt, as of the build.
extern const std::string_view kBuiltInGoldens;

class Goldens {
 public:
  // Throws if the text is of another version.
  explicit Goldens(std::string_view text);

  // Empty if the outputs are right; otherwise what is wrong.
  std::string judge(const std::string& workload,
                    const std::vector<std::vector<std::byte>>& outputs) const;

 private:
  std::map<std::string, std::vector<uint32_t>> digests_;
};

}  // namespace cli
