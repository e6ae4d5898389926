// The choices of a schedule that change its speed and never its bytes.
//
// Users keep tuned files that name knobs, so a knob is never renamed or removed.
#pragma once

#include <charconv>
#include <map>
#include <ostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace hq::gen {

class Knobs {
 public:
  // From "name:value,name:value".
  explicit Knobs(const std::string& settings) {
    std::istringstream text(settings);
    for (std::string setting; getline(text, setting, ',');) {
      const size_t colon = setting.find(':');
      const char* end = setting.data() + setting.size();
      const char* digits = colon == std::string::npos ? end : setting.data() + colon + 1;
      const auto [stop, error] = std::from_chars(digits, end, settings_[setting.substr(0, colon)]);
      if (error != std::errc() || stop != end || *digits == '-') {
        throw std::runtime_error("a knob is set as name:number, and not as " + setting);
      }
    }
  }

  // `choices` are the values that the tuner tries.
  int get(const std::string& name, int by_default, const std::vector<int>& choices) {
    declared_[name] = {by_default, choices};
    const auto setting = settings_.find(name);
    return setting == settings_.end() ? by_default : setting->second;
  }

  void refuse_unused() const {
    for (const auto& [name, value] : settings_) {
      if (!declared_.contains(name)) {
        throw std::runtime_error("this schedule has no knob named " + name);
      }
    }
  }

  // A line for each knob that was asked for: its name, its default and its choices.
  void list(std::ostream& out) const {
    for (const auto& [name, knob] : declared_) {
      out << name << ' ' << knob.by_default;
      for (const int choice : knob.choices) out << ' ' << choice;
      out << '\n';
    }
  }

 private:
  struct Knob {
    int by_default;
    std::vector<int> choices;
  };

  std::map<std::string, int> settings_;
  std::map<std::string, Knob> declared_;
};

}  // namespace hq::gen
