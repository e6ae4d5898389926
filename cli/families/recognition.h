// Which family a checkpoint is of.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "cli/checkpoint/checkpoint.h"
#include "cli/families/family.h"
#include "cli/reading/source.h"

namespace cli {

// The family that knows no matrix, and goes by names alone.
inline constexpr const char* kGenericFamily = "generic";

struct Recognition {
  enum class By { kModelType, kTensors, kFlag };

  std::string name;
  By by;
  std::string model_type;  // the config's; may be empty
  Family family;

  bool is_generic() const { return name == kGenericFamily; }
};

// By `forced` if it is not empty, else by the config's model_type, else by the tensors' names. A
// single file has the config beside it. Fails if no family has all of the matrices.
Recognition recognize(const Checkpoint& checkpoint, std::span<const Source> sources,
                      const std::string& forced, const std::filesystem::path& table);

// That of the config's model_type, if the built-in table has it.
std::optional<Family> declared_family(const Checkpoint& checkpoint);

// The end of a message that refuses a model.
std::string how_to_force();

}  // namespace cli
