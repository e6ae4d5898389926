#include "cli/checkpoint/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <set>
#include <stdexcept>
#include <string_view>
#include <tuple>
#include <utility>

#include "cli/io/json.h"
#include "cli/io/text.h"

namespace cli::safetensors {
namespace {

using Json = nlohmann::json;
using std::to_string;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr const char* kMetadataKey = "__metadata__";

// A fault in the file. read_header() adds the file's name.
struct Malformed : std::runtime_error {
  using runtime_error::runtime_error;
};

Malformed bad_tensor(const std::string& name, const std::string& cause) {
  return Malformed{"tensor " + quote(name) + " " + cause};
}

uint64_t element_bits(const Entry& entry) {
  static const std::map<std::string_view, uint64_t> known = {
      {"F4", 4},   {"F6_E2M3", 6},     {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
      {"I8", 8},   {"F8_E4M3", 8},     {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
      {"U16", 16}, {"F8_E5M2FNUZ", 8}, {"I16", 16},    {"F16", 16},    {"BF16", 16},
      {"U32", 32}, {"I32", 32},        {"F32", 32},    {"U64", 64},    {"I64", 64},
      {"F64", 64}, {"C64", 64}};
  const auto found = known.find(entry.dtype);
  if (found == known.end()) {
    throw bad_tensor(entry.name, "has the unknown dtype " + quote(entry.dtype));
  }
  return found->second;
}

std::vector<uint64_t> whole_numbers(const std::string& name, const Json& fields,
                                    const std::string& key) {
  const auto list = fields.find(key);
  if (list == fields.end() || !list->is_array() ||
      !std::ranges::all_of(*list, &Json::is_number_unsigned)) {
    throw bad_tensor(name, "needs " + quote(key) + " to be a list of whole numbers from 0");
  }
  return list->get<std::vector<uint64_t>>();
}

// The offset still counts from the end of the header.
Entry parse_entry(const std::string& name, const Json& fields) {
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) throw bad_tensor(name, "has no \"dtype\"");
  const std::vector<uint64_t> range = whole_numbers(name, fields, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) {
    throw bad_tensor(name, "needs \"data_offsets\" to be a start and an end, in that order");
  }
  Entry entry{name, dtype->get<std::string>(), whole_numbers(name, fields, "shape"), range[0],
              range[1] - range[0]};
  if (const uint64_t needed = bytes_needed(entry); needed != entry.bytes) {
    throw bad_tensor(name, "has " + to_string(entry.bytes) +
                               " bytes, but its dtype and shape need " + to_string(needed));
  }
  return entry;
}

void add_member(Header& header, const std::string& name, const Json& value) {
  if (name != kMetadataKey) {
    header.tensors.push_back(parse_entry(name, value));
  } else if (value.is_object() && std::ranges::all_of(value, &Json::is_string)) {
    header.metadata = value.get<std::map<std::string, std::string>>();
  } else if (!value.is_null()) {
    throw Malformed(quote(kMetadataKey) + " must map strings to strings");
  }
}

// Each member is taken and dropped as it ends, so the JSON tree stays small.
Header parse(const std::string& text) {
  using Event = Json::parse_event_t;
  constexpr int kDeepest = 3;  // header, tensor, shape
  Header header;
  std::set<std::string> names;
  std::string name;
  uint64_t values = 0;
  const auto visit = [&](int depth, Event event, const Json& value) {
    if (depth > kDeepest) {
      throw Malformed("the header is nested more than " + to_string(kDeepest) + " levels deep");
    }
    if (depth > 1 && event != Event::key && ++values > kMaxValuesPerMember) {
      throw Malformed("the header gives " + quote(name) + " more than " +
                      to_string(kMaxValuesPerMember) + " values");
    }
    if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
    if (event == Event::key) {
      name = value.get<std::string>();
      values = 0;
      if (!names.insert(name).second) throw Malformed("the header names " + quote(name) + " twice");
      return true;
    }
    add_member(header, name, value);
    return false;
  };
  // The library would take a zero byte for the end of the text.
  if (text.find('\0') != std::string::npos) {
    throw Malformed("the header is not valid JSON: it holds a zero byte");
  }
  try {
    std::ignore = Json::parse(text, visit);
  } catch (const Json::exception& error) {
    throw Malformed("the header is not valid JSON: " + json::cause_of(error));
  }
  return header;
}

// What people pass by mistake, told from its first bytes.
std::string identify_other_format(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not the weights; `git lfs pull` fetches them";
  }
  if (start.starts_with("PK\3\4")) return "is a zip archive, such as a PyTorch .bin or .pt file";
  if (start.starts_with("GGUF")) return "is a GGUF file, not a safetensors file";
  return "is not a safetensors file: no JSON header follows its first 8 bytes";
}

std::string read_header_text(const InputFile& file) {
  if (file.size() <= kLengthBytes) {
    throw Malformed("has " + to_string(file.size()) + " bytes, too few for a safetensors file");
  }
  const std::string start = file.read_text(0, std::min<uint64_t>(file.size(), 32));
  if (start[kLengthBytes] != '{') throw Malformed(identify_other_format(start));
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes) {
    throw Malformed("claims a header of " + to_string(length) + " bytes; the limit is " +
                    to_string(kMaxHeaderBytes));
  }
  if (length > file.size() - kLengthBytes) {
    throw Malformed("is truncated: it ends inside its header of " + to_string(length) + " bytes");
  }
  return file.read_text(kLengthBytes, length);
}

// The format wants the tensors to cover the rest of the file exactly.
void locate_tensors(std::vector<Entry>& tensors, uint64_t data_start, uint64_t data_bytes) {
  std::ranges::sort(tensors, {}, [](const Entry& entry) {
    return std::tie(entry.offset, entry.bytes, entry.name);
  });
  uint64_t end = 0;
  for (Entry& entry : tensors) {
    if (entry.offset < end) throw bad_tensor(entry.name, "overlaps the tensor before it");
    if (entry.offset > end) throw bad_tensor(entry.name, "follows bytes that belong to no tensor");
    end += entry.bytes;
    if (end > data_bytes) {
      throw Malformed("is truncated: tensor " + quote(entry.name) + " ends " +
                      to_string(end - data_bytes) + " bytes past the end of the file");
    }
    entry.offset += data_start;
  }
  if (end < data_bytes) {
    throw Malformed("has " + to_string(data_bytes - end) + " bytes after its last tensor");
  }
}

}  // namespace

uint64_t bytes_needed(const Entry& entry) {
  uint64_t bits = element_bits(entry);
  for (const uint64_t size : entry.shape) {
    if (__builtin_mul_overflow(bits, size, &bits)) {
      throw bad_tensor(entry.name, "has a shape whose size overflows");
    }
  }
  if (bits % 8 != 0) throw bad_tensor(entry.name, "does not fill a whole number of bytes");
  return bits / 8;
}

Header read_header(const InputFile& file) {
  try {
    const std::string text = read_header_text(file);
    Header header = parse(text);
    const uint64_t data_start = kLengthBytes + text.size();
    locate_tensors(header.tensors, data_start, file.size() - data_start);
    return header;
  } catch (const Malformed& fault) {
    throw file.failure(fault.what());
  }
}

std::string lay_out(Header& header) {
  // The format allows no padding, so the widest elements go first. Otherwise the order stays, and
  // a file that is read from front to back is written from front to back.
  std::multimap<uint64_t, Entry, std::greater<>> by_width;
  for (Entry& entry : header.tensors) {
    const uint64_t bits = element_bits(entry);
    by_width.emplace(bits, std::move(entry));
  }
  header.tensors.clear();
  for (auto& [bits, entry] : by_width) header.tensors.push_back(std::move(entry));

  std::string text = std::string(kLengthBytes, '\0') + '{';
  const auto append = [&](const std::string& name, const Json& value) {
    if (text.size() > kLengthBytes + 1) text += ',';
    text += Json(name).dump() + ':' + value.dump();
  };
  if (header.metadata) append(kMetadataKey, *header.metadata);
  uint64_t end = 0;
  for (Entry& entry : header.tensors) {
    entry.offset = end;
    entry.bytes = bytes_needed(entry);
    end += entry.bytes;
    append(entry.name,
           {{"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {entry.offset, end}}});
  }
  text += '}';
  text.resize((text.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  const uint64_t length = text.size() - kLengthBytes;
  std::memcpy(text.data(), &length, kLengthBytes);
  for (Entry& entry : header.tensors) entry.offset += text.size();
  return text;
}

}  // namespace cli::safetensors
