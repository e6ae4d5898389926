#include "cli/checkpoint/checkpoint.h"

#include <algorithm>
#include <set>
#include <utility>

#include "cli/io/json.h"
#include "cli/io/text.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

// A broken link counts, so that opening it names the fault.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool leads_to_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

Failure no_weights_in(const fs::path& folder) {
  std::string cause = std::string("holds neither ") + kSingleShardName + " nor " + kIndexName;
  if (is_present(folder / "snapshots")) {
    cause += "; name one of the folders in its snapshots/";
  } else if (is_present(folder / "pytorch_model.bin") ||
             is_present(folder / "pytorch_model.bin.index.json")) {
    cause += "; its weights are in PyTorch's format, so save them as safetensors first";
  }
  return failure_at(folder, cause);
}

// The name is used in the output folder too, so it is judged as text. A link may lead anywhere.
std::string shard_name(const fs::path& index, const json::Member& member) {
  const std::string name = json::as_string(member.value);
  if (name.empty() || name.find('\0') != std::string::npos) {
    throw failure_at(index, "gives no file name for tensor " + quote(member.key));
  }
  const fs::path relative(name);
  if (relative.is_absolute() || std::ranges::count(relative, fs::path("..")) > 0) {
    throw failure_at(index, "points outside the folder: it puts tensor " + quote(member.key) +
                                " in " + quote(name));
  }
  return relative.lexically_normal().string();
}

}  // namespace

Failure StoredTensor::failure(const std::string& cause, ExitCode code) const {
  return failure_at(shard->path, "tensor " + quote(entry->name) + " " + cause, code);
}

Checkpoint::Checkpoint(fs::path path) : path_(std::move(path)), is_folder_(leads_to_folder(path_)) {
  if (is_folder_) {
    read_folder();
  } else {
    add_shard(path_.filename().string(), path_);
    list_tensors();
  }
}

std::vector<std::string_view> Checkpoint::configs() const {
  return {config_, json::find(config_, "text_config")};
}

const StoredTensor* Checkpoint::find(std::string_view name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &tensors_[found->second];
}

void Checkpoint::read_folder() {
  if (is_present(path_ / kConfigName)) config_ = read_config(path_ / kConfigName);

  const fs::path index_path = path_ / kIndexName;
  std::vector<json::Member> weight_map;
  std::set<std::string> names;
  if (is_present(index_path)) {
    index_ = json::read_object(InputFile(index_path));
    weight_map = json::members(json::find(index_, "weight_map"));
    if (weight_map.empty())
      throw failure_at(index_path, "has no \"weight_map\" with tensors in it");
    names = shards_named_by(index_path, index_);
  }
  // As in transformers, the single file wins over an index that was left from an earlier save.
  if (is_present(path_ / kSingleShardName) && !names.contains(kSingleShardName)) {
    weight_map.clear();
    index_.clear();
    names = {kSingleShardName};
  }
  if (names.empty()) throw no_weights_in(path_);

  for (const std::string& name : names) {
    if (!is_present(path_ / name)) {
      throw failure_at(path_ / name, std::string("is missing, but ") + kIndexName + " names it");
    }
    add_shard(name, path_ / name);
  }
  add_side_files(names);
  list_tensors();
  for (const json::Member& member : weight_map) {
    const std::string name = shard_name(index_path, member);
    const StoredTensor* tensor = find(member.key);
    if (tensor == nullptr || tensor->shard->name != name) {
      throw failure_at(path_ / name, "lacks tensor " + quote(member.key) + ", which " + kIndexName +
                                         " puts there");
    }
  }
}

void Checkpoint::add_shard(const std::string& name, const fs::path& file) {
  const InputFile input(file);
  shards_.push_back({name, file, input.stamp(), safetensors::read_header(input)});
}

// Such as the layers for speculative decoding, which a model's index may not name.
void Checkpoint::add_side_files(const std::set<std::string>& shards) {
  std::set<std::string> names;
  std::error_code unlisted;  // the walk over the other files will say why
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, unlisted)) {
    const std::string name = entry.path().filename();
    // Mistral's own format has the same weights under other names.
    if (name.ends_with(".safetensors") && !name.starts_with("consolidated") &&
        !shards.contains(name))
      names.insert(name);
  }
  if (names.empty()) return;

  std::set<std::string> known;
  for (const Shard& shard : shards_) {
    for (const safetensors::Entry& entry : shard.header.tensors) {
      known.insert({entry.name, entry.name + "_scale_inv"});
    }
  }
  const auto is_known = [&](const safetensors::Entry& entry) { return known.contains(entry.name); };
  for (const std::string& name : names) {
    try {
      add_shard(name, path_ / name);
    } catch (const Failure&) {
      continue;  // no loader can read it either, so it is copied like any other file
    }
    shards_.back().is_side_file = true;
    if (std::ranges::all_of(shards_.back().header.tensors, is_known)) {
      second_copies_.push_back(name);
      shards_.pop_back();
    }
  }
}

void Checkpoint::list_tensors() {
  for (const Shard& shard : shards_) {
    for (const safetensors::Entry& entry : shard.header.tensors) {
      tensors_.push_back({&shard, &entry});
      if (!positions_.emplace(entry.name, tensors_.size() - 1).second && !shard.is_side_file) {
        throw tensors_.back().failure("is also in " + find(entry.name)->shard->name,
                                      ExitCode::kBadInput);
      }
    }
  }
}

std::string read_config(const fs::path& file) {
  return json::read_object(InputFile(file), json::kMaxConfigBytes);
}

std::set<std::string> shards_named_by(const fs::path& index, std::string_view text) {
  std::set<std::string> names;
  for (const json::Member& member : json::members(json::find(text, "weight_map"))) {
    names.insert(shard_name(index, member));
  }
  return names;
}

void OpenShards::open(const Shard& shard) {
  const auto [file, is_new] = files_.try_emplace(&shard, shard.path);
  if (is_new) file->second.check_unchanged_since(shard.stamp);
}

void OpenShards::check_unchanged() const {
  for (const auto& [shard, file] : files_) file.check_unchanged_since(shard->stamp);
}

}  // namespace cli
