// Turns signals into exceptions, so that an unfinished output is removed on the way out.
#pragma once

#include <exception>

namespace cli {

struct Interrupted : std::exception {
  explicit Interrupted(int number) : signal(number) {}
  int signal;
};

// From here on SIGINT, SIGTERM and SIGHUP wait for throw_if_interrupted(), and a closed pipe or
// a file size limit only fails the write that meets it.
void defer_signals();

void throw_if_interrupted();

}  // namespace cli
