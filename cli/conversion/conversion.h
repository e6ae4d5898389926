// What `quantize` and `dequantize` share: from a step for each tensor to the files on the disk.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cli/checkpoint/checkpoint.h"
#include "cli/checkpoint/other_files.h"
#include "cli/commands/commands.h"
#include "cli/conversion/shard_writer.h"
#include "cli/conversion/step.h"
#include "cli/io/json.h"

namespace cli {

struct Conversion {
  const char* command;
  const Checkpoint& input;
  std::vector<Step> steps;  // one for each of input.tensors()
  WriterOptions writer = {};
  std::string config = {};     // the new config.json, for a folder
  json::Fields settings = {};  // what the result depends on, besides the flags of all conversions
};

struct FileResult {
  enum class Kind { kShard, kCopy, kText };

  Kind kind;
  std::string name;
  uint64_t input_bytes;
  uint64_t output_bytes;
  std::span<const Step> steps = {};  // of a shard
  std::string text = {};             // of the index or the config
  bool resumed = false;              // an earlier run finished it
};

struct Outcome {
  std::vector<FileResult> files;
  std::vector<std::string> left_out = {};
  std::vector<Link> links_outside = {};
  std::vector<std::string> removed = {};            // from the output folder
  std::vector<double> errors = {};                  // for each step, if they were measured
  std::vector<std::filesystem::path> folders = {};  // of the input, with links resolved

  uint64_t output_bytes() const;
};

// What it would write.
Outcome plan_files(const Conversion& conversion);

// With request.dry_run, it is plan_files().
Outcome carry_out(const Conversion& conversion, const Request& request);

// Whether the request's output holds an unfinished run of this command with these settings.
bool was_begun(const char* command, const Request& request, const json::Fields& settings);

// A side file's copy of a tensor that is converted would contradict the new config.
void drop_outdated_duplicates(Conversion& conversion);

std::string without_quantization(const std::string& config);

// The conversion of a folder needs one.
const std::string& required_config(const Checkpoint& folder);

}  // namespace cli
