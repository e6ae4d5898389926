#include "tests/support/trial.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <stdexcept>
#include <string_view>

namespace support {
namespace {

// A guard page ends the process, perhaps from a worker thread, so the case is noted beforehand.
std::mutex last_words_mutex;
char last_words[2048];
size_t last_words_size = 0;

void say_last_words(int signal) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, last_words, last_words_size);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void prepare_last_words(const std::string& description) {
  const std::lock_guard lock(last_words_mutex);
  if (last_words_size == 0) std::signal(SIGSEGV, say_last_words);
  last_words_size = ("\nSegmentation fault in or after " + description + "\n")
                        .copy(last_words, sizeof(last_words));
}

}  // namespace

Trial::Trial(const hq_context& base_context, const Case& test_case, Edge edge)
    : context(base_context), device_(base_context.device), edge_(edge) {
  load(test_case);
}

void Trial::load(const Case& test_case) {
  case_ = test_case;
  const auto has_strided_values = [](const Operand& operand) {
    return (operand.name == "x" || operand.name == "y") &&
           operand.strides != contiguous_strides(operand.values.shape());
  };
  if (case_.describe_workspace && std::ranges::any_of(case_.operands, has_strided_values))
    case_.fit_workspace();
  call = test_case.call;
  tensors.clear();
  placed_.resize(case_.operands.size());
  for (size_t i = 0; i < placed_.size(); i++) {
    const Operand& operand = case_.operands[i];
    if (!placed_[i] || !placed_[i]->fits(operand)) {
      placed_[i].reset();  // first, so that its arena can serve again
      placed_[i] = std::make_unique<GuardedTensor>(device_, operand, edge_);
    }
    placed_[i]->load(operand);
    tensors[operand.name] = placed_[i]->tensor();
  }
}

void Trial::observe(void* state, const char* target, const char* kernel) {
  Trial& trial = *static_cast<Trial*>(state);
  trial.kernels_.emplace_back(kernel);
  if (trial.context.target != nullptr && std::string_view(trial.context.target) != target) {
    trial.call_faults_.append("\nit ran on the target ").append(target);
  }
  prepare_last_words(trial.description());
}

hq_status Trial::run() {
  kernels_.clear();
  call_faults_.clear();
  prepare_last_words(description());
  context.observer = observe;
  context.observer_state = this;
  const hq_status status = call(&context, tensors);
  if (status != HQ_OK)
    call_faults_ += "\nstatus " + std::to_string(status) + ": " + hq_last_error();
  return status;
}

std::string Trial::faults() const {
  if (!call_faults_.empty()) return description() + call_faults_;
  std::string found;
  try {
    for (size_t i = 0; i < placed_.size(); i++) {
      if (is_output(case_.operands[i])) found += placed_[i]->mismatches();
    }
  } catch (const std::runtime_error& error) {
    // This is where a GPU reports a fault, after which its context is of no more use.
    throw std::runtime_error(description() + "\n" + error.what());
  }
  return found.empty() ? found : description() + found;
}

bool Trial::inputs_untouched() const {
  for (size_t i = 0; i < placed_.size(); i++) {
    if (!is_output(case_.operands[i]) && !placed_[i]->is_as_loaded()) return false;
  }
  return true;
}

bool Trial::outputs_untouched() const {
  for (size_t i = 0; i < placed_.size(); i++) {
    if (is_output(case_.operands[i]) && !placed_[i]->is_as_loaded()) return false;
  }
  return true;
}

std::string Trial::description() const {
  std::string text = to_string(case_) + "\n  guard pages at the ";
  text += edge_ == Edge::kEnd ? "end" : "start";
  for (size_t i = 0; i < kernels_.size() && i < 3; i++) text += "\n  kernel " + kernels_[i];
  return text;
}

}  // namespace support
