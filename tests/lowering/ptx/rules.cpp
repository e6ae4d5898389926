#include "tests/lowering/ptx/rules.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <iterator>
#include <map>
#include <regex>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string_view>

namespace ptx {
namespace {

using std::filesystem::path;
using Names = std::initializer_list<std::string_view>;

bool is(const std::string& word, Names opcodes) {
  return std::ranges::count(opcodes, std::string_view(word).substr(0, word.find('.'))) > 0;
}

bool has(const std::string& word, Names modifiers) {
  return std::ranges::any_of(modifiers, [&](std::string_view modifier) {
    return (word + ".").find("." + std::string(modifier) + ".") != std::string::npos;
  });
}

bool is_float(const std::string& word) {
  return has(word, {"f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"});
}

template <typename Predicate>
std::vector<std::string> those(const std::vector<std::string>& words, Predicate predicate) {
  std::vector<std::string> found;
  for (const std::string& word : words) {
    if (predicate(word) && std::ranges::count(found, word) == 0) found.push_back(word);
  }
  return found;
}

std::string without_division_steps(const std::string& line) {
  static const std::regex step(
      R"(\{ \.reg \.f32 division; neg\.f32 division, [%\w]+; fma\.rn\.f32 [%\w]+, )"
      R"(([%\w]+, [%\w]+, division|division, [%\w]+, [%\w]+); \})");
  return line.find("division") == std::string::npos ? line : std::regex_replace(line, step, "");
}

// The generator marks a product as exact only if its factor is a power of two, as neutral if it is
// a sum or a product alone, and as tested if a test tries every input that could go wrong.
std::string without_marked_products(const std::string& line) {
  static const std::regex product(
      R"(\{ \.reg \.f32 (exact|tested); mov\.f32 \1, [%\w]+; fma\.rn\.f32 [%\w]+, [%\w]+, \1, [%\w]+; \})"
      R"(|0x3F803F80; fma\.rn\.bf16x2 [%\w]+, [%\w]+, neutral, [%\w]+;)"
      R"(|0x80008000; fma\.rn\.bf16x2 [%\w]+, [%\w]+, [%\w]+, neutral;)");
  return line.find("fma") == std::string::npos ? line : std::regex_replace(line, product, "");
}

struct BasicBlock {
  bool waits = false;
  bool needs_wait = false;
  bool falls_through = true;
  std::vector<std::string> jumps;
};

}  // namespace

Listing::Listing(const std::string& text) {
  std::istringstream lines(text);
  // Since the last branch. A reciprocal, or a row's mean, may be among the divisions, and SiLU
  // works out divisors of its own by fused steps. A shortcut is for many that share their divisor.
  int steps = 0;
  std::map<std::string, int> divisions_by;
  for (std::string line; std::getline(lines, line);) {
    const auto contains = [&](const char* part) { return line.find(part) != std::string::npos; };
    if (contains("bra") || line.starts_with("$L")) {
      steps = 0;
      divisions_by.clear();
    }
    if (contains(".f32 division") || contains(".f32 tested")) steps++;
    if (contains("div.rn.f32")) divisions_by[line.substr(line.rfind(',') + 1)]++;
    for (const auto& [divisor, count] : divisions_by) {
      divides_both_ways_ = divides_both_ways_ || (steps > 0 && count >= 4);
    }
    line = without_marked_products(without_division_steps(line.substr(0, line.find("//"))));
    std::ranges::replace_if(line, [](char c) { return c == '{' || c == '}' || c == ';'; }, ' ');
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      if (word.find('.') != std::string::npos) words_.push_back(word);
    }
  }
}

int Listing::entry_count() const { return static_cast<int>(std::ranges::count(words_, ".entry")); }

bool Listing::has_128_bit_global_access() const {
  return std::ranges::any_of(words_, [](const std::string& word) {
    if (!is(word, {"ld", "st"}) || !has(word, {"global"})) return false;
    return (has(word, {"v4"}) && has(word, {"b32", "u32", "s32", "f32"})) ||
           (has(word, {"v2"}) && has(word, {"b64", "u64", "s64", "f64"})) || has(word, {"b128"});
  });
}

bool Listing::has_hardware_fp8_conversion() const {
  return std::ranges::any_of(words_, [](const std::string& word) {
    return is(word, {"cvt"}) && has(word, {"e4m3x2", "e5m2x2"});
  });
}

bool Listing::has_hardware_encoder(const std::string& format) const {
  return std::ranges::any_of(words_, [&](const std::string& word) {
    return word.starts_with("cvt.rn.satfinite." + format + "x2.");
  });
}

std::vector<std::string> Listing::inexact_instructions() const {
  return those(words_, [](const std::string& word) {
    return is_float(word) &&
           (has(word, {"approx", "full", "ftz"}) || (is(word, {"sqrt"}) && !has(word, {"rn"})));
  });
}

std::vector<std::string> Listing::contractions() const {
  return those(words_, [](const std::string& word) {
    return is_float(word) &&
           (is(word, {"fma", "mad"}) || (is(word, {"mul"}) && !has(word, {"rn"})));
  });
}

bool always_waits_first(const std::string& text) {
  std::vector<BasicBlock> blocks(1);
  std::map<std::string, size_t> labelled;
  std::istringstream lines(text.substr(text.find(".entry")));
  for (std::string line; std::getline(lines, line);) {
    line = line.substr(0, line.find("//"));
    const auto contains = [&](const char* part) { return line.find(part) != std::string::npos; };
    if (line.starts_with("$L")) {
      labelled[line.substr(0, line.find(':'))] = blocks.size();
      blocks.emplace_back();
    }
    BasicBlock& block = blocks.back();
    block.waits = block.waits || contains("griddepcontrol.wait");
    const bool returns = contains("ret;");
    if (contains("ld.global") || contains("st.global")) block.needs_wait |= !block.waits;
    const size_t label = line.find("$L");
    if (contains("bra") && label != std::string::npos) {
      block.jumps.push_back(line.substr(label, line.find(';', label) - label));
    }
    if (returns || !block.jumps.empty()) {
      block.falls_through = contains("@");
      blocks.emplace_back();
    }
  }
  std::set<size_t> reached;
  for (std::vector<size_t> open{0}; !open.empty();) {
    const size_t index = open.back();
    open.pop_back();
    const BasicBlock& block = blocks.at(index);
    if (block.needs_wait) return false;
    if (block.waits || !reached.insert(index).second) continue;
    if (block.falls_through) open.push_back(index + 1);
    for (const std::string& jump : block.jumps) open.push_back(labelled.at(jump));
  }
  return true;
}

std::optional<path> find_ptxas() {
  const char* variable = std::getenv("PATH");
  std::istringstream folders(std::string(variable == nullptr ? "" : variable) +
                             ":/usr/local/cuda/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    path candidate = path(folder) / "ptxas";
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return std::nullopt;
}

bool assembles(const path& ptxas, const path& file) {
  std::istringstream words(read_text(file));
  std::string architecture;
  while (words >> architecture && architecture != ".target") {
  }
  words >> architecture;

  // Optimising takes most of the time, and finds no more errors.
  std::vector<std::string> command{ptxas, "-O0", "-arch=" + architecture, "-o", "/dev/null", file};
  std::vector<char*> arguments;
  std::ranges::transform(command, std::back_inserter(arguments), [](auto& s) { return s.data(); });
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  return posix_spawn(&child, ptxas.c_str(), nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

std::string read_text(const path& file) {
  const std::ifstream in(file);
  if (!in) throw std::runtime_error("cannot read " + file.string());
  std::ostringstream text;
  text << in.rdbuf();
  return text.str();
}

}  // namespace ptx
