// What `quantize` and `dequantize` share: from a step for each tensor to the files on the disk.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cli/checkpoint/checkpoint.h"
#include "cli/checkpoint/other_files.h"
#include "cli/checkpoint/shard_writer.h"
#include "cli/commands/commands.h"
#include "cli/conversion/step.h"
#include "cli/families/recognition.h"

namespace cli {

struct Conversion {
  const char* command;
  const Checkpoint& input;
  std::vector<Step> steps;  // one for each of input.tensors()
  WriterOptions writer = {};
  std::string config = {};                  // the new config.json, for a folder
  std::string quantization_config = {};     // the part of it that `quantize` adds
  const Recognition* recognized = nullptr;  // by `quantize`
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
  std::vector<std::string> removed = {};  // from the output folder
  std::vector<double> errors = {};        // for each step, if they were measured
};

// With request.dry_run, only works out what it would write.
Outcome carry_out(const Conversion& conversion, const Request& request);

// A side file's copy of a tensor that is converted would contradict the new config.
void drop_outdated_duplicates(Conversion& conversion);

// The conversion of a folder needs one.
const std::string& required_config(const Checkpoint& folder);

}  // namespace cli
