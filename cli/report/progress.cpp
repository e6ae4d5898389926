#include "cli/report/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "cli/io/text.h"

namespace cli {
namespace {

constexpr double kSecondsBetweenBars = 0.1;
constexpr double kSecondsBetweenLines = 10;
constexpr const char* kWipeLine = "\r\x1b[K";

bool can_draw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// "4:05", or "1:04:05".
std::string duration_text(double seconds) {
  seconds = std::ceil(seconds);
  const std::string tail = number_text(":%02.0f", std::fmod(seconds, 60));
  const double minutes = std::floor(seconds / 60);
  if (minutes < 60) return number_text("%.0f", minutes) + tail;
  return number_text("%.0f", std::floor(minutes / 60)) +
         number_text(":%02.0f", std::fmod(minutes, 60)) + tail;
}

}  // namespace

Progress::Progress(uint64_t total_bytes)
    : total_(total_bytes),
      on_terminal_(can_draw()),
      next_report_(on_terminal_ ? 0 : kSecondsBetweenLines) {}

Progress::~Progress() {
  if (on_terminal_) std::fputs(kWipeLine, stderr);
}

void Progress::advance(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  done_ += bytes;
  const double now = clock_.seconds();
  if (now < next_report_) return;
  next_report_ = now + (on_terminal_ ? kSecondsBetweenBars : kSecondsBetweenLines);
  if (on_terminal_) {
    draw_bar();
  } else {
    std::fprintf(stderr, "%s\n", status().c_str());
  }
}

void Progress::finished(const std::string& name) {
  if (on_terminal_) return;
  const std::scoped_lock lock(mutex_);
  std::fprintf(stderr, "%s  finished %s\n", status().c_str(), printable(name).c_str());
  next_report_ = clock_.seconds() + kSecondsBetweenLines;
}

double Progress::share() const {
  return done_ >= total_ ? 1 : static_cast<double>(done_) / static_cast<double>(total_);
}

std::string Progress::status() const {
  const double seconds = clock_.seconds();
  std::string text = number_text("%3.0f%%  ", std::floor(100 * share()));
  text += size_text(done_) + " of " + size_text(total_) + "  " + rate_text(done_, seconds);
  if (share() > 0) text += "  " + duration_text(seconds / share() - seconds) + " left";
  return text;
}

void Progress::draw_bar() const {
  constexpr size_t kStatusWidth = 58;
  constexpr size_t kWidestBar = 40;
  // A line that wraps could not be drawn over.
  const size_t room = terminal_width() - 1;
  std::string line;
  if (room > kStatusWidth) {
    const size_t width = std::min(room - kStatusWidth, kWidestBar);
    const auto filled = static_cast<size_t>(share() * static_cast<double>(width));
    line.append("[").append(filled, '#').append(width - filled, '-').append("] ");
  }
  line += status();
  std::fprintf(stderr, "\r%s\x1b[K", line.substr(0, room).c_str());
}

void tell(const std::string& text) {
  std::fprintf(stderr, "halquant: %s\n", printable(text).c_str());
}

}  // namespace cli
