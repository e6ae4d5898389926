// The choices of a schedule that change its speed and never its bytes.
#pragma once

#include <map>
#include <sstream>
#include <stdexcept>
#include <string>

namespace hq::gen {

class Knobs {
 public:
  // From "name:value,name:value".
  explicit Knobs(const std::string& settings) {
    std::istringstream text(settings);
    for (std::string name, value; getline(text, name, ':') && getline(text, value, ',');) {
      settings_[name] = {std::stoi(value)};
    }
  }

  int get(const std::string& name, int by_default) {
    const auto setting = settings_.find(name);
    if (setting == settings_.end()) return by_default;
    setting->second.is_used = true;
    return setting->second.value;
  }

  void refuse_unused() const {
    for (const auto& [name, setting] : settings_) {
      if (!setting.is_used) throw std::runtime_error("this schedule has no knob named " + name);
    }
  }

 private:
  struct Setting {
    int value;
    bool is_used = false;
  };

  std::map<std::string, Setting> settings_;
};

}  // namespace hq::gen
