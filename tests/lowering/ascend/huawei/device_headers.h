// Included before a kernel, so that clang checks it against PTO-ISA's real A2/A3 instructions.
// Without CANN only the stubs of Huawei's cost model declare their intrinsics, and at the revision
// of docs/ascend.md that model does not compile as it is. This supplies what it lacks.
#pragma once

// clang-format off
#include <cstdint>
#include <string>

// NOLINTBEGIN(readability-identifier-naming): the names are Huawei's.
namespace pto {
struct MrgSortExecutedNumList {
  uint16_t mrgSortList0, mrgSortList1, mrgSortList2, mrgSortList3;
};
namespace mocker::evaluator {
inline constexpr long double kMicrosPerSecond = 1e6;
}
namespace perf_sim {
uint64_t EstimateInstrCycles(const std::string&, int, int, const std::string&);
}
}  // namespace pto
namespace ev = pto::mocker::evaluator;

// It needs tables that only Huawei's own build generates.
#define PTO_PERF_SIM_COSTMODEL_PROVIDER_HPP
// A member that is used and never declared.
#define vector_count_mode cce_pipe_traces[0].has_pending_tail

// Two stubs define these.
#include <pto/common/type.hpp>
#define get_coreid get_coreid_of_cpu
#define get_block_num get_block_num_of_cpu
#include <pto/common/cpu_stub.hpp>
#undef get_coreid
#undef get_block_num
// NOLINTEND(readability-identifier-naming)

#include <pto/pto-inst.hpp>

// The cost model leaves these instructions out.
#include <pto/npu/a2a3/TAnd.hpp>
#include <pto/npu/a2a3/TOr.hpp>
#include <pto/npu/a2a3/TExpandS.hpp>
#include <pto/npu/a2a3/TBitwiseSOp.hpp>
#include <pto/npu/a2a3/TColExpand.hpp>
#include <pto/npu/a2a3/TRowExpandMax.hpp>
#include <pto/npu/a2a3/TRowExpandMin.hpp>
// clang-format on
