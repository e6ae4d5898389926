#include <halquant/halquant.hpp>

#include <cstdio>
#include <string>

#include "bench/harness/ascend.h"
#include "cli/commands/commands.h"
#include "cli/commands/target.h"

namespace cli {
namespace {

std::string availability(const std::string& target) {
  halquant::Context context;
  context.target = target.c_str();
  halquant::throw_if_failed(hq_target_device_type(context.target, &context.device.type));
  if (context.device.type == HQ_ASCEND) {
    if (!harness::ascend::has_card()) return "unavailable: AscendCL finds no card";
    harness::ascend::use(context.device);
  }
  const char* chosen = nullptr;
  if (hq_context_target(&context, &chosen) == HQ_OK) return "available";
  return std::string("unavailable: ") + hq_last_error();
}

}  // namespace

void run_info() {
  std::printf("halquant %s\n\nTargets built in:\n", hq_version());
  for (const std::string& target : halquant::targets()) {
    std::printf("  %-10s %s\n", target.c_str(), availability(target).c_str());
  }
  const halquant::Context context(chosen_device());
  std::printf("\nIn use: %s\n", context.chosen_target().c_str());
  if (context.device.type == HQ_CPU) {
    std::printf("Threads: %s\n", std::to_string(context.chosen_threads()).c_str());
  }
}

}  // namespace cli
