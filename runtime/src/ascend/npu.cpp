#include "ascend/npu.h"

#include "status.h"

#ifdef HALQUANT_WITH_CANN

#include <acl/acl.h>

namespace hq::ascend {
namespace {

void check(const char* call, aclError result) {
  if (result != ACL_SUCCESS) fail(HQ_ERROR_DEVICE, call, " failed with error ", result);
}

// AscendCL is initialised once a process, so that and the choice of device are the caller's.
void check_is_current(int index) {
  int32_t current = -1;
  if (aclrtGetDevice(&current) != ACL_SUCCESS || current != index) {
    fail(HQ_ERROR_UNAVAILABLE, "Ascend device ", index,
         " is not this thread's current one; call aclrtSetDevice() first");
  }
}

}  // namespace

std::string_view chip_of(int index) {
  check_is_current(index);
  const char* soc = aclrtGetSocName();
  const std::string_view name = soc != nullptr ? soc : "";
  if (name.starts_with("Ascend950") || name.starts_with("Ascend910_95")) return "a5";
  // A plain Ascend910B, with no digit after it, is of the generation before.
  const bool is_a2 = name.starts_with("Ascend910B") && name != "Ascend910B";
  return is_a2 || name.starts_with("Ascend910_93") ? "a2a3" : "";
}

Launch prepare_launch(const hq_context& context) {
  check_is_current(context.device.index);
  int64_t cores = 0;
  check("aclrtGetDeviceInfo",
        aclrtGetDeviceInfo(context.device.index, ACL_DEV_ATTR_VECTOR_CORE_NUM, &cores));
  static_cast<void>(aclrtGetLastError(ACL_RT_THREAD_LEVEL));  // An earlier one is not ours.
  return {context.stream, static_cast<int32_t>(cores)};
}

void check_launch() { check("a kernel's launch", aclrtGetLastError(ACL_RT_THREAD_LEVEL)); }

}  // namespace hq::ascend

#else

namespace hq::ascend {
namespace {

[[noreturn]] void fail_without_cann() {
  fail(HQ_ERROR_UNAVAILABLE, "this build has no Ascend target");
}

}  // namespace

std::string_view chip_of(int /*index*/) { fail_without_cann(); }
Launch prepare_launch(const hq_context& /*context*/) { fail_without_cann(); }
void check_launch() { fail_without_cann(); }

}  // namespace hq::ascend

#endif
