// The subcommands. Each prints its report to standard output, and throws if it fails.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace cli {

// What the command line says. Each command reads the fields that it has flags for.
struct Request {
  std::filesystem::path input;   // for `compare`, A
  std::filesystem::path output;  // for `compare`, B
  std::string scheme;
  uint64_t group_size = 0;
  std::vector<std::string> skip;
  std::string family;
  std::filesystem::path family_table;
  size_t threads = 0;
  bool convert_ragged = false;
  bool pow2_scales = false;
  bool overwrite = false;
  bool dry_run = false;
  bool json = false;
};

void run_check();
void run_compare(const Request& request);
void run_dequantize(const Request& request);
void run_info();
void run_quantize(const Request& request);

}  // namespace cli
