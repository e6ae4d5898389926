// Preloaded into the program, this strikes at the FAULT_AT-th call that changes the disk. FAULT is
// a signal's number, or "full" for a disk on which nothing more can be created or written. With
// FAULT_IN_READS, reading a band of a tensor counts as such a call too.
#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

// Gives whether the disk is full.
bool count_call() {
  static std::atomic<long> calls = 0;
  const char* fault = std::getenv("FAULT");
  const char* at = std::getenv("FAULT_AT");
  if (fault == nullptr || at == nullptr) return false;
  const long calls_since = ++calls - std::strtol(at, nullptr, 10);
  const bool fills_disk = std::string_view(fault) == "full";
  if (calls_since == 0) {
    std::fputs("<fault>\n", stderr);
    if (!fills_disk) std::raise(static_cast<int>(std::strtol(fault, nullptr, 10)));
  }
  return fills_disk && calls_since >= 0;
}

enum Space { kNeedsSpace, kFreesSpace };

template <typename Result, typename... Arguments>
Result forward(const char* name, Space space, Arguments... arguments) {
  if (count_call() && space == kNeedsSpace) {
    errno = ENOSPC;
    return -1;
  }
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {

ssize_t pwrite(int file, const void* data, size_t bytes, off_t offset) {
  return forward<ssize_t>("pwrite", kNeedsSpace, file, data, bytes, offset);
}
ssize_t pread(int file, void* data, size_t bytes, off_t offset) {
  constexpr size_t kLargerThanAHeader = 1 << 14;
  if (bytes > kLargerThanAHeader && std::getenv("FAULT_IN_READS") != nullptr) count_call();
  static const auto next = reinterpret_cast<decltype(&pread)>(dlsym(RTLD_NEXT, "pread"));
  return next(file, data, bytes, offset);
}
int fallocate(int file, int mode, off_t offset, off_t bytes) {
  return forward<int>("fallocate", kNeedsSpace, file, mode, offset, bytes);
}
int mkdir(const char* path, mode_t mode) { return forward<int>("mkdir", kNeedsSpace, path, mode); }
int rename(const char* from, const char* to) noexcept {
  return forward<int>("rename", kNeedsSpace, from, to);
}
int renameat2(int from_folder, const char* from, int to_folder, const char* to,
              unsigned flags) noexcept {
  return forward<int>("renameat2", kNeedsSpace, from_folder, from, to_folder, to, flags);
}
int remove(const char* path) noexcept { return forward<int>("remove", kFreesSpace, path); }
int unlinkat(int folder, const char* path, int flags) noexcept {
  return forward<int>("unlinkat", kFreesSpace, folder, path, flags);
}

// A killed process loses nothing for want of a sync, and hundreds of runs would wait for the disk.
int fsync(int) {
  if (!count_call()) return 0;
  errno = ENOSPC;
  return -1;
}
}
