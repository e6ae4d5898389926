#include "bench/harness/device.h"

#include <cstdlib>

#include "bench/harness/ascend.h"

namespace harness {
namespace {

bool can_run_on(hq_device device) {
  const halquant::Context context(device);
  const char* target = nullptr;
  return hq_context_target(&context, &target) == HQ_OK;
}

}  // namespace

std::optional<hq_device> forced_device() {
  const char* target = std::getenv("HALQUANT_TARGET");
  if (target == nullptr || *target == '\0') return std::nullopt;
  hq_device device = halquant::kCpu;
  if (const hq_status status = hq_target_device_type(target, &device.type); status != HQ_OK) {
    throw halquant::Error(status, (std::string("HALQUANT_TARGET: ") + hq_last_error()).c_str());
  }
  if (device.type == HQ_ASCEND) ascend::use(device);
  static_cast<void>(halquant::Context(device).chosen_target());
  return device;
}

std::vector<std::unique_ptr<Device>> open_devices() {
  const std::optional<hq_device> forced = forced_device();
  std::vector<std::unique_ptr<Device>> devices;
  const auto is_wanted = [&](hq_device device) {
    return forced ? forced->type == device.type : can_run_on(device);
  };
  if (is_wanted(halquant::kCpu)) devices.push_back(open_cpu());
  if (is_wanted(halquant::cuda())) devices.push_back(open_cuda(halquant::cuda()));
  if (!forced && ascend::has_card()) ascend::use(halquant::ascend());
  if (is_wanted(halquant::ascend())) devices.push_back(open_ascend(halquant::ascend()));
  if (devices.empty()) {
    throw halquant::Error(HQ_ERROR_UNAVAILABLE, "no device here can run a target of this build");
  }
  return devices;
}

}  // namespace harness
