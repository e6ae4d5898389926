// Files that are read and written at offsets. A failure throws a Failure that names the file.
#pragma once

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

class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  uint64_t size() const { return size_; }
  void read(uint64_t offset, std::span<std::byte> to) const;

  Failure failure(const std::string& cause, ExitCode code = ExitCode::kBadInput) const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

enum class IfExists { kFail, kReplace };

// Appears under its name only when commit() has made it complete and durable.
class OutputFile {
 public:
  OutputFile(std::filesystem::path path, IfExists if_exists);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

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
  bool committed_ = false;
};

}  // namespace cli
