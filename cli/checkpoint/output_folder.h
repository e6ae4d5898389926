// A model's folder in the making. Files gather in a staging folder inside it, where they outlast a
// kill, and move into place when all are complete. config.json goes last, and until it is there no
// loader takes the folder for a model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/io/files.h"

namespace cli {

inline constexpr const char* kStagingName = "halquant.partial";

class OutputFolder {
 public:
  struct File {
    std::string name;    // within the folder
    std::string recipe;  // changes with all that the bytes depend on; empty if never worth resuming
  };

  // `settings` is JSON. An unfinished run is resumed if it has the same. The last of the files is
  // the one that makes the folder a model. Each file and new folder gets the permissions of its
  // namesake in `source`.
  OutputFolder(std::filesystem::path path, std::filesystem::path source, IfExists if_exists,
               std::string settings, std::vector<File> files);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  // Leaves the staging folder only if it holds work to resume.
  ~OutputFolder();

  // Files are known by their position in the list.
  bool is_finished(size_t file) const { return finished_.contains(staged_name(file)); }
  std::unique_ptr<OutputFile> create(size_t file) const;
  void finish(size_t file, OutputFile& output);

  // Gives the files of an older model that it removed.
  std::vector<std::string> publish();

 private:
  void lock();
  void check_free_to_write() const;
  std::map<std::string, std::string> read_state();
  void resume(const std::map<std::string, std::string>& recorded);
  void save_state() const;
  std::string staged_name(size_t file) const;
  std::string fingerprint(size_t file, const std::filesystem::path& at) const;
  void move_into_place(size_t file) const;
  bool create_folder(const std::filesystem::path& relative) const;

  std::filesystem::path path_;
  std::filesystem::path source_;
  std::filesystem::path staging_;
  IfExists if_exists_;
  std::string settings_;
  std::vector<File> files_;
  std::optional<Descriptor> lock_;
  bool created_ = false;
  bool publishing_ = false;  // from here on, what the folder holds may be replaced
  bool published_ = false;
  std::map<std::string, std::string> finished_;  // fingerprints, by staged name
};

// Those of the run that `folder` holds unfinished; empty if there is none, or none to be read.
std::string unfinished_settings(const std::filesystem::path& folder);

// The files in `folder` that writing `names` there replaces or removes.
std::vector<std::filesystem::path> files_replaced(const std::filesystem::path& folder,
                                                  const std::vector<std::string>& names);

}  // namespace cli
