#include "targets.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <array>
#include <cstdlib>
#include <string>
#include <string_view>

#include "arguments.h"
#include "ascend/npu.h"
#include "cuda/device.h"
#include "lazy.h"
#include "status.h"

namespace hq {
namespace {

struct Requirement {
  hq_device_type device_type;
  const char* description;
  bool (*is_met)(int device_index);
  bool simulates_ascend = false;
};

// One for each target of the manifest, under its name. A build may leave targets out.
namespace requirements {

#if defined(__x86_64__)

// Halide compiles AVX2 for Haswell, and AVX-512 for Skylake.
bool has_avx2(int /*device_index*/) {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("f16c") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2");
}

bool has_avx512(int device_index) {
  return has_avx2(device_index) && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

[[maybe_unused]] constexpr Requirement x86_64{HQ_CPU, "an x86-64 CPU", [](int) { return true; }};
[[maybe_unused]] constexpr Requirement avx2{HQ_CPU, "a CPU with AVX2, FMA and F16C", has_avx2};
[[maybe_unused]] constexpr Requirement avx512{HQ_CPU, "a CPU with AVX-512 F, BW, CD, DQ and VL",
                                              has_avx512};

#elif defined(__aarch64__)

bool has_fp16(int /*device_index*/) {
  constexpr unsigned long kScalarAndVector = HWCAP_FPHP | HWCAP_ASIMDHP;
  return (getauxval(AT_HWCAP) & kScalarAndVector) == kScalarAndVector;
}

[[maybe_unused]] constexpr Requirement neon{HQ_CPU, "an aarch64 CPU", [](int) { return true; }};
[[maybe_unused]] constexpr Requirement neon_fp16{HQ_CPU, "a CPU with ARMv8.2's half precision",
                                                 has_fp16};

#endif

template <int kCapability>
bool has_capability(int device_index) {
  return cuda::device(device_index).capability >= kCapability;
}

[[maybe_unused]] constexpr Requirement cuda_sm80{
    HQ_CUDA, "a GPU of compute capability 8.0 or later", has_capability<80>};
[[maybe_unused]] constexpr Requirement cuda_sm89{
    HQ_CUDA, "a GPU of compute capability 8.9 or later", has_capability<89>};
[[maybe_unused]] constexpr Requirement ascend_a2a3{
    HQ_ASCEND, "an Ascend A2 or A3", [](int index) { return ascend::chip_of(index) == "a2a3"; }};
[[maybe_unused]] constexpr Requirement ascend_a5{
    HQ_ASCEND, "an Ascend A5", [](int index) { return ascend::chip_of(index) == "a5"; }};
[[maybe_unused]] constexpr Requirement ascend_a2a3_sim{HQ_CPU, "a CPU", [](int) { return true; },
                                                       true};
[[maybe_unused]] constexpr Requirement ascend_a5_sim = ascend_a2a3_sim;

}  // namespace requirements

struct Target {
  TargetId id;
  const char* name;
  Requirement requirement;
};

constexpr Target kTargets[] = {
#define HQ_TARGET(name) {TargetId::name, #name, requirements::name},
#include "kernels.inc"
};

const Target* find_target(std::string_view name) {
  const Target* found = std::ranges::find(kTargets, name, &Target::name);
  return found != std::end(kTargets) ? found : nullptr;
}

// What a name asks for: one target, or with "cuda" only a kind of device.
struct Request {
  hq_device_type device_type;
  const Target* target;
};

Request read_request(const char* source, std::string_view name) {
  if (name == "cuda") return {HQ_CUDA, nullptr};
  if (const Target* target = find_target(name)) return {target->requirement.device_type, target};
  std::string choices;
  for (const Target& target : kTargets) choices += std::string(target.name) + ", ";
  fail(HQ_ERROR_UNAVAILABLE, source, " is \"", name, "\"; the targets in this build are ", choices,
       "and \"cuda\" chooses the best for a GPU");
}

const char* forced_by_environment() {
  static constinit Lazy<const std::string> variable;
  const std::string& name = variable.get([] {
    const char* value = std::getenv("HALQUANT_TARGET");
    return value != nullptr ? value : "";
  });
  return name.empty() ? nullptr : name.c_str();
}

const Target& best_target(hq_device device) {
  const Target* least = nullptr;
  for (const Target* target = std::end(kTargets); target-- != std::begin(kTargets);) {
    if (target->requirement.device_type != device.type) continue;
    if (target->requirement.simulates_ascend) continue;
    if (target->requirement.is_met(device.index)) return *target;
    least = target;
  }
  if (least == nullptr) {
    fail(HQ_ERROR_UNAVAILABLE, "this build has no ",
         std::array{"CPU", "CUDA", "Ascend"}.at(device.type), " target");
  }
  fail(HQ_ERROR_UNAVAILABLE, "device ", device, " can run no target of this build; ", least->name,
       " needs ", least->requirement.description);
}

}  // namespace

TargetId choose_target(const hq_context& context) {
  const bool from_context = context.target != nullptr;
  const char* source = from_context ? "context.target" : "HALQUANT_TARGET";
  if (const char* name = from_context ? context.target : forced_by_environment()) {
    const auto [device_type, target] = read_request(source, name);
    if (device_type != context.device.type && from_context) {
      fail(HQ_ERROR_VALUE, source, " is \"", name, "\"; it must be a target for device ",
           context.device);
    }
    if (device_type == context.device.type && target != nullptr) {
      if (!target->requirement.is_met(context.device.index)) {
        fail(HQ_ERROR_UNAVAILABLE, source, " is \"", name, "\", which needs ",
             target->requirement.description);
      }
      return target->id;
    }
  }
  return best_target(context.device).id;
}

const char* name_of(TargetId target) { return kTargets[static_cast<size_t>(target)].name; }

bool runs_ascend_kernels(TargetId target) {
  const Requirement& requirement = kTargets[static_cast<size_t>(target)].requirement;
  return requirement.device_type == HQ_ASCEND || requirement.simulates_ascend;
}

}  // namespace hq

const char* hq_target_name(int32_t index) {
  return index >= 0 && index < std::ssize(hq::kTargets) ? hq::kTargets[index].name : nullptr;
}

const char* hq_target_kernel_name(const char* target, int32_t index) {
  const hq::Target* found = target != nullptr ? hq::find_target(target) : nullptr;
  if (found == nullptr || index < 0) return nullptr;
  for (const hq::Kernel& kernel : hq::all_kernels()) {
    if (kernel.key.target == found->id && index-- == 0) return kernel.name;
  }
  return nullptr;
}

hq_status hq_target_device_type(const char* target, hq_device_type* type) {
  return hq::guarded(__func__, [&] {
    hq::require("type", type) =
        hq::read_request("target", &hq::require("target", target)).device_type;
  });
}

hq_status hq_context_target(const hq_context* context, const char** target) {
  return hq::guarded(__func__, [&] {
    hq::require("target", target) =
        hq::name_of(hq::choose_target(hq::read_context(context, {HQ_CPU, 0})));
  });
}
