// JSON kept as text. An edit leaves every other byte alone, so the order of keys, the spelling of
// numbers and Python's NaN and Infinity all survive, which no parsed tree would let them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/io/files.h"

namespace cli::json {

inline constexpr uint64_t kMaxIndexBytes = 100'000'000;
// The largest real configs hold 22,000 labels, or a list of every expert's layers.
inline constexpr uint64_t kMaxConfigBytes = 16'000'000;
inline constexpr int kMaxDepth = 100;
inline constexpr size_t kMaxTopMembers = 10'000;

// The text of a file that holds one valid object, less its byte-order mark. All text that the
// functions below take apart must come from here or from them.
std::string read_object(const InputFile& file, uint64_t most_bytes = kMaxIndexBytes);

// The useful part of a message of the JSON library.
std::string cause_of(const std::exception& error);

// ---- Reading. A value of another type, or an absent one, gives an empty result.

struct Member {
  std::string key;
  std::string_view value;
  size_t start;  // of the key, in the object's text
};

std::vector<Member> members(std::string_view object);

std::vector<std::string_view> items(std::string_view list);

// The last one, as in Python, if the key is repeated.
std::string_view find(std::string_view object, std::string_view key);

std::string as_string(std::string_view value);

// One whole number, or a list of them.
std::vector<uint64_t> as_whole_numbers(std::string_view value);

// ---- Editing

// Replaces the key's value, or adds it as the last member.
std::string with(std::string_view object, std::string_view key, std::string_view value);

std::string without(std::string_view object, std::string_view key);

// ---- Writing. The text is ASCII, with a tab for each level of indentation.

using Fields = std::vector<std::pair<std::string, std::string>>;  // a key, and its value as JSON

std::string string(std::string_view text);  // bytes that are not UTF-8 become U+FFFD
std::string number(double value);           // null if it is not finite
std::string boolean(bool value);
std::string numbers(std::span<const uint64_t> values);
std::string strings(std::span<const std::string> texts);
std::string object(const Fields& fields);
std::string one_line_object(const Fields& fields);

// Gives a value the line ends and indentation of a member of `document`.
std::string styled_for(std::string_view document, std::string_view value);

}  // namespace cli::json
