// What a model's folder holds besides its shards, index and config.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "cli/checkpoint/checkpoint.h"

namespace cli {

struct OtherFile {
  std::string name;  // within the folder
  uint64_t bytes;
};

struct Link {
  std::string name;  // within the folder
  std::filesystem::path target;
};

struct OtherFiles {
  std::vector<OtherFile> copied;
  std::vector<std::string> left_out;
  std::vector<Link> links_outside;             // that were followed, those of the shards too
  std::vector<std::filesystem::path> folders;  // all that were walked, with links resolved
};

// Follows links. Leaves out version control, caches, and second copies of the weights, which a
// loader could pick up and read under the wrong config.
OtherFiles list_other_files(const Checkpoint& checkpoint);

}  // namespace cli
