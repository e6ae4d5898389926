#include "cli/io/interrupt.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace cli {
namespace {

std::atomic<int> pending_signal = 0;

void note_signal(int number) { pending_signal = number; }

}  // namespace

void defer_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // A signal that the parent ignores for us, as nohup does, stays ignored.
    if (std::signal(number, note_signal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void throw_if_interrupted() {
  if (const int number = pending_signal; number != 0) throw Interrupted(number);
}

}  // namespace cli
