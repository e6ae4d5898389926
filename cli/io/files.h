// Files that are read and written at offsets. A failure throws a Failure that names the file.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "cli/failure.h"

namespace cli {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

// "<path>: <cause>"
Failure failure_at(const std::filesystem::path& path, const std::string& cause,
                   ExitCode code = ExitCode::kBadInput);

// Makes the creations, renames and removals in a folder durable, where the file system can.
void sync_folder(const std::filesystem::path& folder);

// Differs once a file has been written to or replaced. Times are in nanoseconds.
struct FileStamp {
  uint64_t bytes = 0;
  uint64_t modified = 0;
  uint64_t changed = 0;  // cannot be set back, but moves with a rename or a new owner too
};

// Any number of threads may read at once.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  uint64_t size() const { return stamp_.bytes; }
  const FileStamp& stamp() const { return stamp_; }  // as it was opened
  void read(uint64_t offset, std::span<std::byte> to) const;
  std::string read_text(uint64_t offset, uint64_t bytes) const;

  // Fails if the contents are not those that `earlier` was taken of.
  void check_unchanged_since(const FileStamp& earlier) const;

  Failure failure(const std::string& cause, ExitCode code = ExitCode::kBadInput) const;

 private:
  FileStamp current_stamp() const;

  std::filesystem::path path_;
  Descriptor descriptor_;
  FileStamp stamp_;
};

enum class IfExists { kFail, kReplace };

// Appears under its name only when commit() has made it complete and durable, and only its owner
// can read it. Any number of threads may write at once.
class OutputFile {
 public:
  OutputFile(std::filesystem::path path, IfExists if_exists);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Claims the disk space, so that a full disk fails before the work and not after it.
  void reserve(uint64_t bytes);
  void write(uint64_t offset, std::span<const std::byte> from);
  void commit();

 private:
  Failure failure(const std::string& cause) const;
  void check_destination() const;
  int create_partial() const;

  std::filesystem::path path_;
  IfExists if_exists_;
  std::filesystem::path partial_path_;
  Descriptor descriptor_;
  std::atomic<uint64_t> written_ = 0;
  bool committed_ = false;
};

}  // namespace cli
