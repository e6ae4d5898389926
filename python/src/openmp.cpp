#include "openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

#include "framework.h"

namespace halquant::python {
namespace {

// PyTorch loads its OpenMP runtime into the global scope.
template <typename Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

struct OpenMp {
  // What `#pragma omp parallel` compiles to with GCC. LLVM's and Intel's runtimes export it too.
  using Parallel = void(void (*body)(void*), void* argument, unsigned threads, unsigned flags);
  Parallel* parallel = find<Parallel>("GOMP_parallel");
};

// Linux's PF_FORKNOEXEC, among the flags that are the seventh field after the command's name.
bool was_forked_before_import() {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int n = 0; n < 6; n++) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & 0x40) != 0;
}

// Whether this process may have inherited a team, whose threads would never answer.
bool may_lack_threads = was_forked_before_import();
thread_local bool is_released = false;  // Until the fork that follows.

[[maybe_unused]] const int kForkHandler = pthread_atfork(
    nullptr, [] { is_released = false; },
    [] { may_lack_threads = !std::exchange(is_released, false); });

// The team is always PyTorch's whole one, because libgomp ends the threads that a smaller team
// leaves out, and would start them again for the next operator.
void run_on_team(void* state, int32_t workers, void (*work)(void*), void* argument) {
  struct Job {
    void (*work)(void*);
    void* argument;
    std::atomic<int32_t> places;
  } job{work, argument, workers};
  const auto join = [](void* shared) {
    Job& open = *static_cast<Job*>(shared);
    if (open.places-- > 0) open.work(open.argument);
  };
  const auto threads = static_cast<unsigned>(static_cast<hq_context*>(state)->threads);
  instance<OpenMp>().parallel(join, &job, threads, 0);
}

}  // namespace

void use_openmp_threads(hq_context& context) {
  if (may_lack_threads || instance<OpenMp>().parallel == nullptr) return;
  context.executor = run_on_team;
  context.executor_state = &context;
}

void release_openmp_threads() {
  constexpr int kSoftPause = 1;  // Which keeps the settings.
  auto* pause = find<int(int)>("omp_pause_resource_all");
  is_released = !may_lack_threads && pause != nullptr && pause(kSoftPause) == 0;
}

}  // namespace halquant::python
