// Text for the terminal.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

// Keeps UTF-8 text, but writes as \xNN the bytes that could drive a terminal or reorder a line.
std::string printable(std::string_view text);

// A name from a file, ready for a message: printable, in quotes, and cut if it is very long.
std::string quote(std::string_view name);

// "a, b or c"
std::string listed_text(std::span<const std::string> items, const std::string& conjunction);

// "576x1536", or "scalar".
std::string shape_text(std::span<const uint64_t> shape);

// `format` is printf's, for one double.
std::string number_text(const char* format, double number);

// "269.1 MB", in powers of 1000.
std::string size_text(uint64_t bytes);

// "812 MB/s"
std::string rate_text(uint64_t bytes, double seconds);

using Row = std::vector<std::string>;

// To standard output, each cell made printable. `alignments` has 'l' or 'r' for each column.
void print_table(std::span<const Row> rows, std::string_view alignments);

}  // namespace cli
