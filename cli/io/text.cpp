#include "cli/io/text.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdio>

namespace cli {
namespace {

bool is_harmless(char32_t point) {
  const bool control = point < 0x20 || (point >= 0x7F && point < 0xA0);
  const bool reorders =
      (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
  return !control && !reorders;
}

// The bytes in the first character of `text`; 0 if it is harmful or not UTF-8.
size_t harmless_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return is_harmless(lead) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t point = lead & (0x7F >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    point = (point << 6) | (next & 0x3F);
  }
  constexpr char32_t kFirstOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xD800 && point < 0xE000;
  const bool valid = point >= kFirstOfLength[length] && point <= 0x10FFFF && !surrogate;
  return valid && is_harmless(point) ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    if (const size_t length = harmless_length(text); length > 0) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      const auto byte = static_cast<uint8_t>(text[0]);
      result += {'\\', 'x', kHex[byte >> 4], kHex[byte & 15]};
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string quote(std::string_view name) {
  constexpr size_t kLongest = 200;
  return '"' + printable(name.substr(0, kLongest)) + (name.size() > kLongest ? "...\"" : "\"");
}

std::string listed_text(std::span<const std::string> items, const std::string& conjunction) {
  std::string text;
  for (size_t i = 0; i < items.size(); i++) {
    if (i > 0) text += i + 1 < items.size() ? ", " : ' ' + conjunction + ' ';
    text += items[i];
  }
  return text;
}

std::string shape_text(std::span<const uint64_t> shape) {
  std::string text;
  for (const uint64_t size : shape) {
    if (!text.empty()) text += 'x';
    text += std::to_string(size);
  }
  return text.empty() ? "scalar" : text;
}

std::string number_text(const char* format, double number) {
  char text[64];
  std::snprintf(text, sizeof(text), format, number);
  return text;
}

std::string size_text(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return number_text("%.2f GB", size / 1e9);
  if (size >= 1e6) return number_text("%.1f MB", size / 1e6);
  if (size >= 1e3) return number_text("%.1f kB", size / 1e3);
  return std::to_string(bytes) + " B";
}

std::string rate_text(uint64_t bytes, double seconds) {
  return number_text("%.0f MB/s", seconds > 0 ? static_cast<double>(bytes) / 1e6 / seconds : 0);
}

void print_table(std::span<const Row> rows, std::string_view alignments) {
  constexpr size_t kWidest = 72;  // one long name should not push every row aside
  const auto width_of = [](const std::string& cell) -> size_t {
    return std::ranges::count_if(cell, [](char byte) { return (byte & 0xC0) != 0x80; });
  };
  std::vector<size_t> widths(alignments.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); i++) {
      widths[i] = std::max(widths[i], std::min(width_of(printable(row[i])), kWidest));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); i++) {
      const std::string cell = printable(row[i]);
      const std::string padding(widths[i] - std::min(widths[i], width_of(cell)), ' ');
      line += (alignments[i] == 'r' ? padding + cell : cell + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    std::puts(line.c_str());
  }
}

}  // namespace cli
