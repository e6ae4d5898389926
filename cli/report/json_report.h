// The one JSON object that a command prints with --json. It is part of the program's interface:
// members may be added, but none is ever renamed or removed.
#pragma once

#include <cstddef>
#include <cstdio>
#include <functional>
#include <string>

#include "cli/io/json.h"

namespace cli {

// Printed as it is made, since a model can have hundreds of thousands of tensors.
class JsonReport {
 public:
  explicit JsonReport(const std::string& command) {
    std::printf("{\n  \"format_version\": 1");
    add("command", json::string(command));
  }

  void add(const char* key, const std::string& value) {
    std::printf(",\n  \"%s\": %s", key, json::styled_for("{\n  }", value).c_str());
  }

  void add_list(const char* key, size_t count, const std::function<json::Fields(size_t)>& item) {
    add(key, "[");
    for (size_t i = 0; i < count; i++) {
      std::printf("%s\n    %s", i > 0 ? "," : "", json::one_line_object(item(i)).c_str());
    }
    std::printf("\n  ]");
  }

  void finish() { std::printf("\n}\n"); }
};

}  // namespace cli
