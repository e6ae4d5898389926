#include "cli/io/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>

namespace cli::json {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kSpace = " \t\r\n";

// The position after the string that opens at `at`.
size_t skip_string(std::string_view text, size_t at) {
  for (at++; at < text.size() && text[at] != '"'; at++) {
    if (text[at] == '\\') at++;
  }
  return std::min(at + 1, text.size());
}

// The position of the comma, brace or bracket that follows the value that starts at `at`.
size_t skip_value(std::string_view text, size_t at) {
  for (int depth = 0; depth > 0 || (text[at] != ',' && text[at] != '}' && text[at] != ']');) {
    if (text[at] == '{' || text[at] == '[') depth++;
    if (text[at] == '}' || text[at] == ']') depth--;
    at = text[at] == '"' ? skip_string(text, at) : at + 1;
  }
  return at;
}

// Python's words become `[ ]` of the same length: a value that is valid in the same places, and
// that keeps the lines and columns of the library's messages true.
std::string mask_non_finite_numbers(std::string text) {
  for (size_t at = 0; at < text.size(); at = text[at] == '"' ? skip_string(text, at) : at + 1) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (text[at] == word[0] && text.compare(at, word.size(), word) == 0) {
        text.replace(at, word.size(), '[' + std::string(word.size() - 2, ' ') + ']');
      }
    }
  }
  return text;
}

// Builds no tree: an index may name hundreds of thousands of tensors.
void validate(const InputFile& file, const std::string& text) {
  size_t top_members = 0;
  const auto discard = [&](int depth, Json::parse_event_t event, const Json&) {
    if (depth >= kMaxDepth) {
      throw file.failure("is nested more than " + std::to_string(kMaxDepth) + " levels deep");
    }
    if (depth == 1 && event == Json::parse_event_t::key && ++top_members > kMaxTopMembers) {
      throw file.failure("has more members than the limit of " + std::to_string(kMaxTopMembers));
    }
    return false;
  };
  try {
    std::ignore = Json::parse(mask_non_finite_numbers(text), discard);
  } catch (const Json::exception& error) {
    throw file.failure("is not valid JSON: " + cause_of(error));
  }
}

void for_each_member(std::string_view object, const auto& visit) {
  size_t at = object.find_first_not_of(kSpace);
  if (at == std::string_view::npos || object[at] != '{') return;
  while (object[at] != '}') {
    const size_t key = object.find_first_not_of(kSpace, at + 1);
    if (object[key] == '}') break;
    const size_t key_end = skip_string(object, key);
    const size_t value = object.find_first_not_of(kSpace, object.find(':', key_end) + 1);
    at = skip_value(object, value);
    const size_t value_end = object.find_last_not_of(kSpace, at - 1) + 1;
    visit(Member{as_string(object.substr(key, key_end - key)),
                 object.substr(value, value_end - value), key});
  }
}

size_t end_of(std::string_view object, const Member& member) {
  return static_cast<size_t>(member.value.data() - object.data()) + member.value.size();
}

// The white space between the opening brace and the first key.
std::string_view lead_of(std::string_view object) {
  const size_t inside = object.find('{') + 1;
  return object.substr(inside, object.find_first_not_of(kSpace, inside) - inside);
}

std::string spliced(std::string_view text, size_t start, size_t end, std::string_view insert) {
  std::string result;
  result.reserve(text.size() - (end - start) + insert.size());
  result.append(text.substr(0, start)).append(insert).append(text.substr(end));
  return result;
}

std::string on_lines(char open, std::span<const std::string> items, char close) {
  std::string text(1, open);
  for (const std::string& item : items) {
    text += text.size() > 1 ? ",\n\t" : "\n\t";
    for (const char byte : item) {
      text += byte;
      if (byte == '\n') text += '\t';
    }
  }
  if (!items.empty()) text += '\n';
  return text + close;
}

}  // namespace

std::string read_object(const InputFile& file, uint64_t most_bytes) {
  if (file.size() > most_bytes) {
    throw file.failure("has " + std::to_string(file.size()) + " bytes; the limit is " +
                       std::to_string(most_bytes));
  }
  std::string text = file.read_text(0, file.size());
  // The loaders refuse the mark, so it must not reach the output.
  while (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.starts_with("version https://git-lfs")) {
    throw file.failure("is a Git LFS pointer, not the file itself; `git lfs pull` fetches it");
  }
  if (text.find('\0') != std::string::npos) {
    throw file.failure("holds zero bytes, as UTF-16 or a damaged file does; it must be UTF-8");
  }
  validate(file, text);
  if (text[text.find_first_not_of(kSpace)] != '{') throw file.failure("is not a JSON object");
  return text;
}

std::string cause_of(const std::exception& error) {
  // The message starts with an identifier, and may end with much of the input.
  const std::string_view message = error.what();
  return std::string(message.substr(message.find(' ') + 1, 200));
}

std::vector<Member> members(std::string_view object) {
  std::vector<Member> found;
  for_each_member(object, [&](Member member) { found.push_back(std::move(member)); });
  return found;
}

std::vector<std::string_view> items(std::string_view list) {
  std::vector<std::string_view> found;
  for (size_t at = 0; list.starts_with('[') && list[at] != ']';) {
    const size_t value = list.find_first_not_of(kSpace, at + 1);
    at = skip_value(list, value);
    if (at > value) found.push_back(list.substr(value, at - value));
  }
  return found;
}

std::string_view find(std::string_view object, std::string_view key) {
  std::string_view value;
  for_each_member(object, [&](const Member& member) {
    if (member.key == key) value = member.value;
  });
  return value;
}

std::string as_string(std::string_view value) {
  if (!value.starts_with('"')) return "";
  if (value.find('\\') == value.npos) return std::string(value.substr(1, value.size() - 2));
  return Json::parse(value).get<std::string>();
}

std::vector<uint64_t> as_whole_numbers(std::string_view value) {
  const Json parsed = Json::parse(value, nullptr, /*allow_exceptions=*/false);
  if (parsed.is_number_unsigned()) return {parsed.get<uint64_t>()};
  if (!parsed.is_array() || !std::ranges::all_of(parsed, &Json::is_number_unsigned)) return {};
  return parsed.get<std::vector<uint64_t>>();
}

std::string with(std::string_view object, std::string_view key, std::string_view value) {
  const std::vector<Member> all = members(object);
  for (size_t i = all.size(); i-- > 0;) {
    if (all[i].key != key) continue;
    const size_t end = end_of(object, all[i]);
    return spliced(object, end - all[i].value.size(), end, value);
  }
  const size_t at = all.empty() ? object.find('{') + 1 : end_of(object, all.back());
  std::string member = all.empty() ? "" : ",";
  member.append(lead_of(object)).append(string(key)).append(": ").append(value);
  return spliced(object, at, at, member);
}

std::string without(std::string_view object, std::string_view key) {
  const std::vector<Member> all = members(object);
  if (all.empty()) return std::string(object);
  std::string text(object.substr(0, all.front().start));
  bool any_kept = false;
  for (size_t i = 0; i < all.size(); i++) {
    if (all[i].key == key) continue;
    const size_t start = any_kept ? end_of(object, all[i - 1]) : all[i].start;  // with its comma
    text += object.substr(start, end_of(object, all[i]) - start);
    any_kept = true;
  }
  return text.append(object.substr(end_of(object, all.back())));
}

std::string string(std::string_view text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string number(double value) { return Json(value).dump(); }

std::string boolean(bool value) { return value ? "true" : "false"; }

std::string numbers(std::span<const uint64_t> values) {
  std::string text = "[";
  for (const uint64_t value : values) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(value);
  }
  return text + ']';
}

std::string strings(std::span<const std::string> texts) {
  std::vector<std::string> items;
  for (const std::string& text : texts) items.push_back(string(text));
  return on_lines('[', items, ']');
}

std::string object(const Fields& fields) {
  std::vector<std::string> items;
  for (const auto& [key, value] : fields) items.push_back(string(key) + ": " + value);
  return on_lines('{', items, '}');
}

std::string one_line_object(const Fields& fields) {
  std::string text = "{";
  for (const auto& [key, value] : fields) {
    if (text.size() > 1) text += ", ";
    text.append(string(key)).append(": ").append(value);
  }
  return text + '}';
}

std::string styled_for(std::string_view document, std::string_view value) {
  const std::string_view lead = lead_of(document);
  const size_t last_break = lead.rfind('\n');
  std::string line_start;  // both stay empty for a document on one line
  std::string indent;
  if (last_break != std::string_view::npos) {
    indent = lead.substr(last_break + 1);
    line_start = (lead.find('\r') == std::string_view::npos ? "\n" : "\r\n") + indent;
  }
  std::string text;
  for (const char byte : value) {
    if (byte == '\n') {
      text += line_start;
    } else if (byte == '\t') {
      text += indent;
    } else {
      text += byte;
    }
  }
  return text;
}

}  // namespace cli::json
