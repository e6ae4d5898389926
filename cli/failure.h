// How the program fails. The exit codes are part of its interface: never renumber one.
#pragma once

#include <stdexcept>
#include <string>

namespace cli {

enum class ExitCode {
  kSuccess = 0,
  kUnexpected = 1,
  kUsage = 2,
  kBadInput = 3,        // missing, unreadable or malformed
  kNotConvertible = 4,  // well-formed, but its weights cannot be converted
  kOutputFailed = 5,    // exists, is the input, or cannot be written
  kTargetFailed = 6,    // the target is unknown, or cannot run here
  kMismatch = 7,        // a result differs from its golden, or two checkpoints do not pair up
};

class Failure : public std::runtime_error {
 public:
  Failure(ExitCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

}  // namespace cli
