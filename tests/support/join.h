#pragma once

#include <sstream>
#include <string>

namespace support {

// The parts as text, with enough digits to tell floats apart.
template <typename... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  text.precision(9);
  (text << ... << parts);
  return text.str();
}

}  // namespace support
