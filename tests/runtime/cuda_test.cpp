// What the library promises of CUDA beyond the bytes: streams, launches, graphs and contexts.
#include "bench/harness/cuda.h"

#include <latch>
#include <thread>

#include "tests/support/cuda_graphs.h"
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/refusals.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;
using harness::cuda::call;
using harness::cuda::Entry;

const Shape kShapes[] = {{272, 512}, {131, 301}, {3, 130, 256}};

Handle capture(Trial& trial) {
  return support::capture(trial.context.stream,
                          [&] { EXPECT_EQ(trial.run(), HQ_OK) << hq_last_error(); });
}

std::vector<int> node_types(const Handle& graph) {
  std::vector<void*> nodes(16);
  size_t count = nodes.size();
  call(Entry<void*, void**, size_t*>("cuGraphGetNodes"), graph.get(), nodes.data(), &count);
  std::vector<int> types(std::min(count, nodes.size()));
  for (size_t i = 0; i < types.size(); i++) {
    call(Entry<void*, int*>("cuGraphNodeGetType"), nodes[i], &types[i]);
  }
  return types;
}

void* current_context() {
  void* context = nullptr;
  call(Entry<void**>("cuCtxGetCurrent"), &context);
  return context;
}

class Gpu : public TargetTest {};
HQ_INSTANTIATE_ON(Gpu, cuda_targets());

// Capture sees what the driver is given, not what the library reports. Work on any other stream
// would run at once, and so touch the outputs. A sum over a whole tensor takes a second kernel,
// and so does its maximum, before the one that encodes. A producer that is not fused takes one
// more.
TEST_P(Gpu, ACallIsOneKernelOnTheCallersStream) {
  constexpr int kKernelNode = 0;
  const Handle stream = make_stream(context.device);
  context.stream = stream.get();
  for (const Shape& shape : kShapes) {
    for (const Case& test_case : every_operator(HQ_BF16, shape)) {
      Trial trial(context, test_case);
      check(trial);
      const size_t launches = trial.kernels().size();
      const size_t steps = test_case.has("codes_t") ? 4 : test_case.has("codes") ? 3 : 2;
      const size_t most = test_case.has("workspace") ? steps : 1;
      EXPECT_GE(launches, 1U) << trial.description();
      EXPECT_LE(launches, most) << trial.description();
      trial.load(test_case);
      EXPECT_EQ(node_types(capture(trial)), std::vector(launches, kKernelNode))
          << trial.description();
      EXPECT_TRUE(trial.outputs_untouched()) << trial.description();
    }
  }
}

// The given and the global scales and the counts change too, and must be read on the device.
TEST_P(Gpu, AGraphReplaysOnChangedInput) {
  const Handle stream = make_stream(context.device);
  context.stream = stream.get();
  for (const Shape& shape : kShapes) {
    const std::vector<Case> first = every_operator(HQ_F16, shape, 1);
    const std::vector<Case> second = every_operator(HQ_F16, shape, 100);
    for (size_t i = 0; i < first.size(); i++) {
      Trial trial(context, first[i]);
      check(trial);  // loads the kernel
      const Handle executable = instantiate(capture(trial));
      for (const Case& replayed : {second[i], first[i]}) {
        trial.load(replayed);
        replay(executable, stream.get());
        ASSERT_EQ(trial.faults(), "");
      }
    }
  }
}

TEST_P(Gpu, AThreadWithNoCurrentContextMayCall) {
  for (const Case& test_case : every_operator(HQ_F32, kShapes[0])) {
    Trial trial(context, test_case);
    std::jthread([&] { trial.run(); }).join();
    ASSERT_EQ(trial.faults(), "");
  }
}

// Under CTest these are the first calls of the process, so the kernels are loaded at the same time.
TEST_P(Gpu, ManyThreadsMayCallOnStreamsOfTheirOwn) {
  std::vector<Handle> streams;
  std::vector<Trial> trials;
  for (int copy = 0; copy < 2; copy++) {
    for (const Case& test_case : every_operator(HQ_F16, {144, 80})) {
      context.stream = streams.emplace_back(make_stream(context.device)).get();
      trials.emplace_back(context, test_case);
    }
  }
  std::latch ready(std::ssize(trials));
  std::vector<std::jthread> callers;
  callers.reserve(trials.size());
  for (Trial& trial : trials) {
    callers.emplace_back([&] {
      ready.arrive_and_wait();
      // Each call would add to a residual once more.
      for (int round = 0; round < (trial.tensors.contains("residual") ? 1 : 20); round++)
        EXPECT_EQ(trial.call(&trial.context, trial.tensors), HQ_OK);
      EXPECT_EQ(current_context(), nullptr);
    });
  }
  callers.clear();
  for (const Trial& trial : trials) EXPECT_EQ(trial.faults(), "");
}

TEST_P(Gpu, TheCallersContextStaysCurrent) {
  Trial trial(context, fp8_quant_case(normal(HQ_F32, kShapes[0])));
  void* const before = current_context();
  ASSERT_EQ(trial.run(), HQ_OK) << hq_last_error();
  EXPECT_EQ(current_context(), before);
  EXPECT_EQ(trial.faults(), "");
}

TEST_P(Gpu, AHostPointerIsRefused) {
  std::vector<Case> cases = every_operator(HQ_BF16, kShapes[0]);
  cases.push_back(every_operator(HQ_BF16, {2, 3, 32}).back());
  ASSERT_TRUE(cases.back().has("counts"));
  for (const Case& test_case : cases) {
    const Trial on_host(halquant::Context(), test_case);
    for (const Operand& operand : test_case.operands) {
      Trial trial(context, test_case);
      trial.tensors.at(operand.name).data = on_host.tensors.at(operand.name).data;
      expect_refusal(trial, HQ_ERROR_VALUE, operand.name);
    }
  }
}

TEST_P(Gpu, AnAbsentDeviceIsUnavailable) {
  context.device.index = 1000;
  const char* chosen = nullptr;
  EXPECT_TRUE(failed_with(hq_context_target(&context, &chosen), HQ_ERROR_UNAVAILABLE, "1000"));
}

// Two of a grid's three dimensions end at 65535.
TEST_P(Gpu, MoreThan65535TilesDown) {
  check_once(
      once_for_all_targets([] { return every_dynamic_operator(HQ_BF16, {65535 * 128 + 131, 3}); }));
}

TEST_P(Gpu, MoreThan65535AlignedTilesDown) {
  const auto make = [] { return every_dynamic_operator(HQ_BF16, {65535 * 128 + 144, 16}); };
  check_once(once_for_all_targets(make));
}

TEST_P(Gpu, MoreThan65535TilesAcross) {
  check_once(
      once_for_all_targets([] { return every_dynamic_operator(HQ_BF16, {2, 65535 * 128 + 144}); }));
}

}  // namespace
