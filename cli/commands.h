// The subcommands. Each prints its report to standard output, and throws if it fails.
#pragma once

#include <filesystem>

namespace cli {

struct QuantizeRequest {
  std::filesystem::path input;
  std::filesystem::path output;
  bool overwrite = false;
};

void run_check();
void run_info();
void run_quantize(const QuantizeRequest& request);

}  // namespace cli
