#include "tests/support/neighbours.h"

#include <cstring>
#include <halquant/halquant.hpp>
#include <span>
#include <vector>

#include "bench/harness/cuda.h"
#include "bench/harness/memory.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/join.h"

namespace support {
namespace {

using harness::cuda::Entry;
using Bytes = std::vector<std::byte>;

constexpr char kCopyPtx[] = R"(
.version 7.8
.target sm_90
.address_size 64

.visible .entry copy(.param .u64 to, .param .u64 from, .param .u64 bytes, .param .u32 waits,
                     .param .u64 idle_nanoseconds) {
  .reg .pred %p;
  .reg .u32 %waits, %thread, %block, %threads, %blocks, %v<4>;
  .reg .u64 %to, %from, %bytes, %idle, %now, %until, %at, %step, %address;

  ld.param.u32 %waits, [waits];
  setp.ne.u32 %p, %waits, 0;
  griddepcontrol.launch_dependents;
  @%p griddepcontrol.wait;

  ld.param.u64 %idle, [idle_nanoseconds];
  mov.u64 %until, %globaltimer;
  add.u64 %until, %until, %idle;
IDLE:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %p, %now, %until;
  @%p bra IDLE;

  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u64 %bytes, [bytes];
  mov.u32 %thread, %tid.x;
  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %blocks, %nctaid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  mul.lo.u32 %threads, %threads, %blocks;
  mul.wide.u32 %at, %thread, 16;
  mul.wide.u32 %step, %threads, 16;
COPY:
  setp.ge.u64 %p, %at, %bytes;
  @%p ret;
  add.u64 %address, %from, %at;
  ld.volatile.v4.u32 {%v0, %v1, %v2, %v3}, [%address];
  add.u64 %address, %to, %at;
  st.volatile.v4.u32 [%address], {%v0, %v1, %v2, %v3};
  add.u64 %at, %at, %step;
  bra COPY;
}
)";

// The driver's CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
  int32_t id = 6;  // programmatic stream serialization
  alignas(8) int32_t value[16] = {1};
};

struct LaunchConfig {
  unsigned grid[3] = {32, 1, 1};  // which leaves most of the GPU to a dependent
  unsigned block[3] = {256, 1, 1};
  unsigned shared_bytes = 0;
  void* stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

Handle load_module() {
  void* module = nullptr;
  harness::cuda::call(Entry<void**, const void*>("cuModuleLoadData"), &module, kCopyPtx);
  return {module, [](void* handle) { Entry<void*>{"cuModuleUnload"}(handle); }};
}

size_t bytes_of(const Array& values) {
  return values.count() * reference::element_bytes(values.dtype());
}

// All of a case's operands lie in one block of memory, so that one kernel can copy them.
std::vector<size_t> offsets_and_end(const Case& test_case) {
  std::vector<size_t> offsets{0};
  for (const Operand& operand : test_case.operands) {
    offsets.push_back(offsets.back() + (bytes_of(operand.values) / 256 + 1) * 256);
  }
  return offsets;
}

Bytes poisoned(size_t size) {
  Bytes bytes(size);
  std::memset(bytes.data(), 0xFF, size);
  return bytes;
}

Bytes before_the_call(const Case& test_case, const std::vector<size_t>& offsets) {
  Bytes image = poisoned(offsets.back());
  for (size_t i = 0; i < test_case.operands.size(); i++) {
    const Operand& operand = test_case.operands[i];
    if (is_output(operand) && !operand.before) continue;
    const Array values = operand.before.value_or(operand.values);
    std::memcpy(&image[offsets[i]], values.data(), bytes_of(values));
  }
  return image;
}

}  // namespace

Neighbours::Neighbours(const hq_context& context)
    : context_(context), stream_(make_stream(context.device)), module_(load_module()) {
  context_.stream = stream_.get();
  harness::cuda::call(Entry<void**, void*, const char*>("cuModuleGetFunction"), &kernel_,
                      module_.get(), "copy");
}

void Neighbours::copy(void* to, const void* from, size_t bytes, Manner manner) const {
  static const Entry<const LaunchConfig*, void*, void**, void**> launch("cuLaunchKernelEx");
  const LaunchAttribute dependent;
  const LaunchConfig config{.stream = stream_.get(),
                            .attributes = &dependent,
                            .attribute_count = manner.is_dependent ? 1U : 0U};
  uint32_t waits = manner.waits ? 1 : 0;
  uint64_t idle = uint64_t{manner.idle_microseconds} * 1000;
  void* parameters[] = {static_cast<void*>(&to), static_cast<void*>(&from), &bytes, &waits, &idle};
  harness::cuda::call(launch, &config, kernel_, parameters, nullptr);
}

void Neighbours::copy_too_early(void* to, const void* from, size_t bytes) const {
  copy(to, from, bytes, {.is_dependent = true});
}

void Neighbours::call_with_pauses(const Call& call, const Tensors& tensors) {
  hq_context pausing = context_;
  pausing.observer_state = this;
  pausing.observer = [](void* state, const char*, const char* kernel) {
    Neighbours& self = *static_cast<Neighbours*>(state);
    self.kernels_.insert(kernel);
    Entry<void*>{"cuStreamSynchronize"}(self.stream_.get());  // the download reports a fault
  };
  halquant::throw_if_failed(call(&pausing, tensors));
}

std::string Neighbours::races(const std::array<Case, 2>& turns, Launches launches,
                              uint32_t idle_microseconds) {
  constexpr size_t kRounds = 4;
  constexpr int kRepeats = 2;
  const hq_device device = context_.device;
  const std::vector<Operand>& operands = turns[0].operands;
  const std::vector<size_t> offsets = offsets_and_end(turns[0]);
  const size_t size = offsets.back();
  const harness::Memory memory(device, (4 + kRounds) * size);
  std::byte* const live = memory.data();
  std::byte* const poison = live + size;
  std::byte* const images = poison + size;
  std::byte* const copies = images + 2 * size;

  Tensors tensors;
  for (size_t i = 0; i < operands.size(); i++) {
    (tensors[operands[i].name] = tensor_of(operands[i], device)).data = live + offsets[i];
  }
  harness::upload(device, poison, poisoned(size));
  std::array expected{before_the_call(turns[0], offsets), before_the_call(turns[1], offsets)};
  for (const size_t turn : {0, 1}) {
    harness::upload(device, images + turn * size, expected[turn]);
    harness::upload(device, live, expected[turn]);
    call_with_pauses(turns[0].call, tensors);
    harness::download(device, expected[turn], live);
  }
  if (std::memcmp(expected[0].data(), expected[1].data(), size) == 0) return "the turns are alike";

  const auto enqueue = [&] {
    for (size_t round = 0; round < kRounds; round++) {
      // An early read then finds a NaN, even in an input that both turns have in common.
      copy(live, poison, size, {});
      copy(live, images + round % 2 * size, size, {.idle_microseconds = idle_microseconds});
      halquant::throw_if_failed(turns[0].call(&context_, tensors));
      copy(copies + round * size, live, size, {.is_dependent = true, .waits = true});
    }
  };
  const Handle graph = launches == Launches::kInAGraph
                           ? instantiate(capture(stream_.get(), enqueue))
                           : Handle(nullptr, nullptr);
  Bytes found(kRounds * size);
  for (int repeat = 0; repeat < kRepeats; repeat++) {
    graph ? replay(graph, stream_.get()) : enqueue();
    harness::download(device, found, copies);
    std::string wrong;
    for (size_t round = 0; round < kRounds; round++) {
      for (size_t i = 0; i < operands.size(); i++) {
        const size_t at = offsets[i];
        if (std::memcmp(&found[round * size + at], &expected[round % 2][at], offsets[i + 1] - at) ==
            0)
          continue;
        wrong += join("\n", operands[i].name, " differs in round ", round);
      }
    }
    if (!wrong.empty()) return to_string(turns[0]) + wrong;
  }
  return "";
}

}  // namespace support
