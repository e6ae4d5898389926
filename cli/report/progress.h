// Progress on standard error: a bar on a terminal, and plain lines anywhere else.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Any thread may call it. The bar is wiped when it ends.
class Progress {
 public:
  explicit Progress(uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(uint64_t bytes);

  // A plain line. The bar says enough without it.
  void finished(const std::string& name);

 private:
  double share() const;
  std::string status() const;
  void draw_bar() const;

  const uint64_t total_;
  const bool on_terminal_;
  const Stopwatch clock_;
  std::mutex mutex_;
  uint64_t done_ = 0;
  double next_report_;
};

// "halquant: <text>", made printable, on standard error.
void tell(const std::string& text);

}  // namespace cli
