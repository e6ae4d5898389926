#include "cli/io/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "cli/io/interrupt.h"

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

Failure failure_at(const fs::path& path, const std::string& cause, ExitCode code) {
  return {code, path.string() + ": " + cause};
}

void sync_folder(const fs::path& folder) {
  const Descriptor descriptor(open(folder.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY));
  if (descriptor.get() >= 0) fsync(descriptor.get());
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

// O_NONBLOCK keeps a named pipe from blocking the open; it does nothing to a regular file.
InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_.get() < 0) throw failure(because_of_errno("cannot open"));
  stamp_ = current_stamp();
  posix_fadvise(descriptor_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
}

FileStamp InputFile::current_stamp() const {
  struct stat status{};
  if (fstat(descriptor_.get(), &status) != 0) throw failure(because_of_errno("cannot read"));
  if (S_ISDIR(status.st_mode)) throw failure("is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw failure("is not a regular file");
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
  };
  return {static_cast<uint64_t>(status.st_size), nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

void InputFile::check_unchanged_since(const FileStamp& earlier) const {
  const FileStamp now = current_stamp();
  if (now.bytes != earlier.bytes || now.modified != earlier.modified) {
    throw failure("changed while it was being read");
  }
}

std::string InputFile::read_text(uint64_t offset, uint64_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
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
  return failure_at(path_, cause, code);
}

OutputFile::OutputFile(fs::path path, IfExists if_exists)
    : path_(std::move(path)),
      if_exists_(if_exists),
      partial_path_(partial_path_for(path_)),
      descriptor_(create_partial()) {}

OutputFile::~OutputFile() {
  if (!committed_) unlink(partial_path_.c_str());
}

void OutputFile::reserve(uint64_t bytes) {
  if (bytes == 0 || fallocate(descriptor_.get(), 0, 0, static_cast<off_t>(bytes)) == 0) return;
  // Any other error only says that this file system cannot reserve.
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) {
    throw failure(because_of_errno("cannot write"));
  }
}

void OutputFile::write(uint64_t offset, std::span<const std::byte> from) {
  throw_if_interrupted();
  // Left alone, the kernel would hold gigabytes back, and the disk would idle until commit().
  constexpr uint64_t kFlushEvery = 16 << 20;
  const uint64_t before = written_.fetch_add(from.size());
  if (before / kFlushEvery != (before + from.size()) / kFlushEvery) {
    sync_file_range(descriptor_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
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
  sync_folder(folder_of(path_));
}

Failure OutputFile::failure(const std::string& cause) const {
  return failure_at(path_, cause, ExitCode::kOutputFailed);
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
  const int number =
      open(partial_path_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
  if (number < 0) throw failure(because_of_errno("cannot create a file in its folder"));
  return number;
}

}  // namespace cli
