// A checkpoint to read: one safetensors file, or a Hugging Face folder.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "cli/checkpoint/safetensors.h"
#include "cli/io/files.h"

namespace cli {

inline constexpr const char* kConfigName = "config.json";
inline constexpr const char* kIndexName = "model.safetensors.index.json";
inline constexpr const char* kSingleShardName = "model.safetensors";

struct Shard {
  std::string name;  // within the folder
  std::filesystem::path path;
  FileStamp stamp;
  safetensors::Header header;
  bool is_side_file = false;  // it lies beside the shards, with tensors that they lack
};

struct StoredTensor {
  const Shard* shard = nullptr;
  const safetensors::Entry* entry = nullptr;

  // "<file>: tensor "<name>" <cause>"
  Failure failure(const std::string& cause, ExitCode code) const;
};

class Checkpoint {
 public:
  // Checks every header, the index and the config, and reads no tensor.
  explicit Checkpoint(std::filesystem::path path);
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;

  const std::filesystem::path& path() const { return path_; }
  bool is_folder() const { return is_folder_; }

  // As JSON text; empty if the checkpoint has none.
  const std::string& config() const { return config_; }
  const std::string& index() const { return index_; }

  // The config, and the one inside it with which a multimodal model describes its language model.
  std::vector<std::string_view> configs() const;

  const std::vector<Shard>& shards() const { return shards_; }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }  // shard after shard
  const StoredTensor* find(std::string_view name) const;

  // Whether it is in a side file, and an earlier file has a tensor of its name.
  bool is_duplicate(const StoredTensor& tensor) const {
    return find(tensor.entry->name)->entry != tensor.entry;
  }

  // The safetensors files at the top of the folder that only repeat the shards' tensors.
  const std::vector<std::string>& second_copies() const { return second_copies_; }

 private:
  void read_folder();
  void add_shard(const std::string& name, const std::filesystem::path& file);
  void add_side_files(const std::set<std::string>& shards);
  void list_tensors();

  std::filesystem::path path_;
  bool is_folder_;
  std::string config_;
  std::string index_;
  std::vector<Shard> shards_;
  std::vector<std::string> second_copies_;
  std::vector<StoredTensor> tensors_;
  std::unordered_map<std::string_view, size_t> positions_;
};

std::string read_config(const std::filesystem::path& file);

// The shards that an index names, each checked to be inside its folder.
std::set<std::string> shards_named_by(const std::filesystem::path& index, std::string_view text);

// The shards that one piece of work reads. A model may have more than a process can hold open.
class OpenShards {
 public:
  void open(const Shard& shard);
  const InputFile& operator[](const Shard& shard) const { return files_.at(&shard); }

  // Fails if one of them has been written to since its header was read.
  void check_unchanged() const;

 private:
  std::map<const Shard*, InputFile> files_;
};

}  // namespace cli
