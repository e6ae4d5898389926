// Who may read a result: nobody who could not read its source.
#pragma once

#include <sys/types.h>

#include <filesystem>

namespace cli {

struct Permissions {
  mode_t mode;
  gid_t group;

  // Of the file or folder that `path` leads to.
  static Permissions of(const std::filesystem::path& path);

  // For a file that leaves the shelter of its `source` folder for a more open `destination`.
  Permissions moved(const Permissions& source, const Permissions& destination) const;

  // Less the umask. A folder's owner may always write to it.
  void apply_to(const std::filesystem::path& path) const;
};

}  // namespace cli
