#include "cli/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "cli/interrupt.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

std::string because_of_errno(const char* action) {
  const int error = errno;
  return action + (": " + std::generic_category().message(error));
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : fs::path(".");
}

// In the same folder, since a rename cannot cross file systems.
fs::path partial_path_for(const fs::path& file) {
  return folder_of(file) / ("halquant-" + std::to_string(std::random_device()()) + ".partial");
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

// O_NONBLOCK keeps a named pipe from blocking the open; it does nothing to a regular file.
InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (descriptor_.get() < 0 || fstat(descriptor_.get(), &status) != 0) {
    throw failure(because_of_errno("cannot open"));
  }
  if (S_ISDIR(status.st_mode)) throw failure("is a folder; name a .safetensors file");
  if (!S_ISREG(status.st_mode)) throw failure("is not a regular file");
  size_ = static_cast<uint64_t>(status.st_size);
}

void InputFile::read(uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count =
        pread(descriptor_.get(), to.data(), to.size(), static_cast<off_t>(offset));
    if (count < 0) throw failure(because_of_errno("cannot read"));
    if (count == 0) throw failure("became shorter while it was being read");
    to = to.subspan(count);
    offset += count;
  }
}

Failure InputFile::failure(const std::string& cause, ExitCode code) const {
  return {code, path_.string() + ": " + cause};
}

OutputFile::OutputFile(fs::path path, IfExists if_exists)
    : path_(std::move(path)),
      if_exists_(if_exists),
      partial_path_(partial_path_for(path_)),
      descriptor_(create_partial()) {}

OutputFile::~OutputFile() {
  if (!committed_) unlink(partial_path_.c_str());
}

void OutputFile::write(uint64_t offset, std::span<const std::byte> from) {
  throw_if_interrupted();
  while (!from.empty()) {
    const ssize_t count =
        pwrite(descriptor_.get(), from.data(), from.size(), static_cast<off_t>(offset));
    if (count < 0) throw failure(because_of_errno("cannot write"));
    from = from.subspan(count);
    offset += count;
  }
}

void OutputFile::commit() {
  if (fsync(descriptor_.get()) != 0) throw failure(because_of_errno("cannot write"));
  throw_if_interrupted();
  const char* partial = partial_path_.c_str();
  if (renameat2(AT_FDCWD, partial, AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) != 0) {
    // Either something is there by now, or the file system lacks the flag.
    check_destination();
    if (rename(partial, path_.c_str()) != 0) throw failure(because_of_errno("cannot create"));
  }
  committed_ = true;
  // Not every file system can sync a folder, and the file is complete either way.
  const Descriptor folder(open(folder_of(path_).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY));
  if (folder.get() >= 0) fsync(folder.get());
}

Failure OutputFile::failure(const std::string& cause) const {
  return {ExitCode::kOutputFailed, path_.string() + ": " + cause};
}

void OutputFile::check_destination() const {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(path_, ignored))) return;
  const fs::file_status status = fs::status(path_, ignored);
  if (fs::is_directory(status)) throw failure("is a folder; name the file to write");
  if (fs::is_other(status)) throw failure("is not a regular file");
  if (if_exists_ == IfExists::kFail) throw failure("already exists; --overwrite replaces it");
}

int OutputFile::create_partial() const {
  check_destination();
  const int number = open(partial_path_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
  if (number < 0) throw failure(because_of_errno("cannot create a file in its folder"));
  return number;
}

}  // namespace cli
