// Text for the terminal.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace cli {

// Keeps UTF-8 text, but writes as \xNN the bytes that could drive a terminal or reorder a line.
std::string printable(std::string_view text);

// A name from a file, ready for a message: printable, in quotes, and cut if it is very long.
std::string quote(std::string_view name);

// "576x1536", or "scalar".
std::string shape_text(std::span<const uint64_t> shape);

}  // namespace cli
