#include "cli/other_files.h"

#include <algorithm>
#include <set>

#include "cli/names.h"
#include "cli/output_folder.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

bool is_left_out(const std::string& name) {
  if (name.find('/') != std::string::npos) return false;
  return looks_like_shard_or_index(name) ||
         matches_any(name,
                     {".git", ".cache", "lost+found", kStagingName, "consolidated*.safetensors*",
                      "consolidated*.pth", "pytorch_model*.bin", "pytorch_model*.index*.json",
                      "tf_model*.h5*", "flax_model*.msgpack*", "rust_model.ot"});
}

class Walker {
 public:
  explicit Walker(const Checkpoint& checkpoint) : root_(checkpoint.path()) {
    converted_.insert(kConfigName);
    if (!checkpoint.index().empty()) converted_.insert(kIndexName);
    for (const Shard& shard : checkpoint.shards()) converted_.insert(shard.name);
  }

  void walk(const fs::path& relative, OtherFiles& found) {
    const fs::path resolved = fs::canonical(root_ / relative);
    if (std::ranges::count(ancestors_, resolved) > 0) {
      throw failure_at(root_ / relative, "is a link to a folder that holds it");
    }
    ancestors_.push_back(resolved);
    found.folders.push_back(resolved);

    std::set<fs::path> names;
    for (const auto& entry : fs::directory_iterator(resolved)) {
      names.insert(relative / entry.path().filename());
    }
    for (const fs::path& name : names) {
      if (converted_.contains(name)) continue;
      if (is_left_out(name) || fs::is_other(root_ / name)) {
        found.left_out.push_back(name);
      } else if (fs::is_directory(root_ / name)) {
        walk(name, found);
      } else {
        found.copied.push_back({name, InputFile(root_ / name).size()});
      }
    }
    ancestors_.pop_back();
  }

 private:
  fs::path root_;
  std::set<std::string> converted_;
  std::vector<fs::path> ancestors_;
};

}  // namespace

OtherFiles list_other_files(const Checkpoint& checkpoint) try {
  OtherFiles found;
  Walker(checkpoint).walk("", found);
  return found;
} catch (const fs::filesystem_error& error) {
  throw failure_at(error.path1(), "cannot read: " + error.code().message());
}

bool looks_like_shard_or_index(const std::string& name) {
  return matches_any(name,
                     {kSingleShardName, "model[-.]*.safetensors", "model.safetensors.index*.json"});
}

}  // namespace cli
