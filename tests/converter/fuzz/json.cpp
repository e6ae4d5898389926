// Any config that the reader accepts can be taken apart and edited, and stays valid.
#include "cli/io/json.h"

#include "tests/converter/fuzz/support.h"

namespace {

namespace json = cli::json;
using fuzz::require;

// The keys and values, but for those of one key.
json::Fields fields_but(std::string_view object, std::string_view key) {
  json::Fields fields;
  for (const json::Member& member : json::members(object)) {
    if (member.key != key) fields.emplace_back(member.key, member.value);
  }
  return fields;
}

void check_edits(std::string_view object, const std::string& key) {
  const std::string value = json::styled_for(object, json::object({{"a", "1"}}));
  const std::string added = json::read_object(fuzz::file_of(json::with(object, key, value)));
  require(json::find(added, key) == value, "the new value is there");
  require(fields_but(added, key) == fields_but(object, key), "adding keeps the other members");

  const std::string removed = json::read_object(fuzz::file_of(json::without(object, key)));
  require(json::find(removed, key).empty(), "the key is gone");
  require(fields_but(removed, key) == fields_but(object, key), "removing keeps the other members");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string object;
  try {
    object = json::read_object(fuzz::file_of({reinterpret_cast<const char*>(data), size}));
  } catch (const cli::Failure&) {
    return 0;
  }
  check_edits(object, "quantization_config");
  const std::vector<json::Member> members = json::members(object);
  if (!members.empty()) check_edits(object, members.front().key);
  for (const json::Member& member : members) {
    json::members(member.value);
    json::as_string(member.value);
    json::as_whole_numbers(member.value);
  }
  return 0;
}
