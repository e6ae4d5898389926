#include "cli/checkpoint/other_files.h"

#include <algorithm>
#include <set>

#include "cli/checkpoint/names.h"
#include "cli/checkpoint/output_folder.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

bool is_left_out(const std::string& name) {
  if (name.find('/') != std::string::npos) return false;
  return matches_any(
      name, {".git", ".cache", "lost+found", kStagingName, "model.safetensors.index*.json",
             "consolidated*.safetensors*", "consolidated*.pth", "pytorch_model*.bin",
             "pytorch_model*.index*.json", "tf_model*.h5*", "flax_model*.msgpack*", "rust_model.ot",
             "hf_quant_config.json"});
}

class Walker {
 public:
  explicit Walker(const Checkpoint& checkpoint)
      : root_(checkpoint.path()),
        resolved_root_(fs::canonical(root_)),
        second_copies_(checkpoint.second_copies()) {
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
      const bool is_converted = converted_.contains(name);
      if (!is_converted &&
          (is_left_out(name) || std::ranges::count(second_copies_, name.string()) > 0 ||
           fs::is_other(root_ / name))) {
        found.left_out.push_back(name);
        continue;
      }
      if (fs::is_directory(root_ / name)) {
        walk(name, found);
      } else if (!is_converted) {
        found.copied.push_back({name, InputFile(root_ / name).size()});
      }
      note_if_link_leaves(name, found);
    }
    ancestors_.pop_back();
  }

 private:
  // A snapshot in the hub's cache is all links, to the blobs of the same model.
  void note_if_link_leaves(const fs::path& name, OtherFiles& found) const {
    if (!fs::is_symlink(root_ / name)) return;
    const fs::path target = fs::canonical(root_ / name);
    const bool is_blob =
        resolved_root_.parent_path().filename() == "snapshots" &&
        target.parent_path() == resolved_root_.parent_path().parent_path() / "blobs";
    if (is_blob || target.string().starts_with((resolved_root_ / "").string())) return;
    found.links_outside.push_back({name, target});
  }

  fs::path root_;
  fs::path resolved_root_;
  const std::vector<std::string>& second_copies_;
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

}  // namespace cli
