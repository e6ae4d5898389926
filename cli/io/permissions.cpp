#include "cli/io/permissions.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "cli/io/files.h"

namespace cli {
namespace {

// It can only be read by setting it, so that happens before there is a second thread.
const mode_t kUmask = [] {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}();

struct stat status_of(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) return status;
  throw failure_at(path, "cannot read: " + std::generic_category().message(errno));
}

}  // namespace

Permissions Permissions::of(const std::filesystem::path& path) {
  const struct stat status = status_of(path);
  return {status.st_mode & ACCESSPERMS, status.st_gid};
}

Permissions Permissions::moved(const Permissions& source, const Permissions& destination) const {
  const mode_t let_in = destination.mode & ~source.mode;
  Permissions narrowed = *this;
  if ((let_in & (S_IXGRP | S_IXOTH)) != 0) narrowed.mode &= ~S_IRWXO;
  if ((let_in & S_IXGRP) != 0) narrowed.mode &= ~S_IRWXG;
  return narrowed;
}

void Permissions::apply_to(const std::filesystem::path& path) const {
  const struct stat status = status_of(path);
  mode_t allowed = mode & ~kUmask;
  if (S_ISDIR(status.st_mode)) allowed |= S_IRWXU | (status.st_mode & S_ISGID);
  // To the source, the members of another group are just others.
  const bool group_has_more = ((allowed >> 3) & ~allowed & S_IRWXO) != 0;
  if (group_has_more && status.st_gid != group && chown(path.c_str(), -1, group) != 0) {
    allowed &= ~S_IRWXG | (allowed & S_IRWXO) << 3;
  }
  // A file system without permissions refuses, and leaves the private mode of the creation.
  chmod(path.c_str(), allowed);
}

}  // namespace cli
