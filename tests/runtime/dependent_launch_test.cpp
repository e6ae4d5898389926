// With programmatic dependent launch a kernel starts while the one before it still runs, and must
// wait for it before it touches memory.
#include <span>

#include "bench/harness/cuda.h"
#include "tests/support/fixture.h"
#include "tests/support/neighbours.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;
using enum Neighbours::Launches;
using harness::cuda::call;
using harness::cuda::Entry;

constexpr char kTarget[] = "cuda_sm89";

bool has_dependent_launch(hq_device device) {
  constexpr int kCapabilityMajor = 75;
  int handle = 0;
  int major = 0;
  call(Entry<int*, int>("cuDeviceGet"), &handle, device.index);
  call(Entry<int*, int, int>("cuDeviceGetAttribute"), &major, kCapabilityMajor, handle);
  return major >= 9;
}

template <typename Names>
std::set<std::string> families_of(const Names& kernels) {
  std::set<std::string> families;
  for (const std::string& name : kernels)
    families.insert(name.substr(0, name.rfind('_', name.find("_to_") - 1)));
  return families;
}

// Each kernel of both producers, and what else has classes of row length. Every input has other
// values for another seed, the scales and the counts too.
std::vector<Case> row_kernels(hq_dtype dtype, const Shape& shape, uint64_t seed) {
  const std::vector<Producer> producers = both_producers(dtype, shape, seed);
  std::vector<Case> cases;
  for (Quantizing how : quantizings_of_each_kernel()) {
    if (how.scale) how.scale = 0.013F * static_cast<float>(seed + 1);
    how.global_scale += static_cast<float>(seed);
    for (const Case& full :
         {quantize_case(producers[0].y, how), producers[0].into(how), producers[1].into(how)}) {
      if (shape.size() != 3) {
        cases.push_back(full);
      } else if (how.takes_counts()) {
        cases.push_back(
            with_counts(full, {static_cast<int64_t>(seed), shape[1] - static_cast<int64_t>(seed)}));
      }
    }
  }
  return cases;
}

// Each quantizer reads the gates and writes the codes, and dequantize then does the reverse.
hq_status run_chain(const hq_context* context, const Tensors& tensors) {
  const hq_tensor* x = tensors("x");
  hq_tensor gates = *x;
  gates.sizes[1] /= 2;
  for (const Quantizing& how : quantizings_of_each_kernel()) {
    hq_quantize_options options = how.options;
    hq_dequantize_options inverse = inverse_of(options);
    options.workspace = tensors("workspace");
    if (how.scale) options.scale = tensors("scale");
    if (options.format == HQ_NVFP4)
      options.global_scale = inverse.global_scale = tensors("global_scale");
    hq_tensor codes;
    hq_tensor scales;
    using halquant::throw_if_failed;
    throw_if_failed(hq_quantize_outputs(&gates, &options, &codes, &scales));
    codes.data = tensors("codes")->data;
    scales.data = tensors("scales")->data;
    const auto and_back = [&](hq_status status) {
      throw_if_failed(status);
      throw_if_failed(hq_dequantize(context, &codes, &scales, &inverse, &gates));
    };
    const auto add_and_norm = [&] {
      return hq_quantize_rms_norm(context, &gates, tensors("gamma"), tensors("residual"), nullptr,
                                  &options, &codes, &scales, nullptr);
    };
    throw_if_failed(add_and_norm());
    and_back(add_and_norm());
    and_back(hq_quantize_swiglu(context, x, nullptr, &options, &codes, &scales));
    and_back(hq_quantize(context, &gates, &options, &codes, &scales));
  }
  return HQ_OK;
}

Case chain(int64_t rows, int64_t width, uint64_t seed) {
  const auto number = [](float value) { return Array::of_values(HQ_F32, {value}); };
  return {"a chain",
          run_chain,
          {{"x", Role::kInput, normal(HQ_BF16, {rows, 2 * width}, seed)},
           {"residual", Role::kInput, normal(HQ_BF16, {rows, width}, seed + 10)},
           {"gamma", Role::kInput, normal(HQ_BF16, {width}, seed + 20)},
           {"scale", Role::kInput, number(0.05F)},
           {"global_scale", Role::kInput, number(kSomeGlobalScale)},
           {"codes", Role::kScratch, Array(HQ_INT8, {rows, width})},
           {"scales", Role::kScratch, Array(HQ_INT8, {rows, width})},
           {"workspace", Role::kScratch, Array(HQ_F32, {rows * width / 2 + 1024})}}};
}

class DependentLaunch : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    if (!has_dependent_launch(context.device)) GTEST_SKIP() << "this needs compute capability 9.0";
    neighbours = std::make_unique<Neighbours>(context);
  }

  void expect_no_races(const std::function<std::vector<Case>(uint64_t seed)>& make) {
    const std::vector<Case> first = make(1);
    const std::vector<Case> second = make(4);
    for (size_t i = 0; i < first.size(); i++) {
      ASSERT_EQ(neighbours->races({first[i], second[i]}, kPlain), "");
      ASSERT_EQ(neighbours->races({first[i], second[i]}, kInAGraph), "");
    }
  }

  void expect_no_races_in_any_family(hq_dtype dtype, const Shape& shape) {
    expect_no_races([&](uint64_t seed) { return every_operator(dtype, shape, seed); });
    expect_no_races([&](uint64_t seed) { return row_kernels(dtype, shape, seed); });
    EXPECT_EQ(families_of(neighbours->kernels()), families_of(kernels_of(GetParam())));
  }

  std::unique_ptr<Neighbours> neighbours;
};

std::vector<std::string> dependent_targets() {
  std::vector<std::string> targets = cuda_targets();
  std::erase_if(targets, [](const std::string& name) { return name != kTarget; });
  return targets;
}

HQ_INSTANTIATE_ON(DependentLaunch, dependent_targets());

// Otherwise the kernels might never overlap on this machine, and the tests below could not fail.
TEST_P(DependentLaunch, AKernelThatDoesNotWaitIsCaught) {
  const Call copy = [&](const hq_context*, const Tensors& tensor) {
    neighbours->copy_too_early(tensor("to")->data, tensor("from")->data, 4096);
    return HQ_OK;
  };
  const auto impatient = [&](uint64_t seed) {
    const Array values = normal(HQ_F32, {1024}, seed);
    return Case{"copy", copy, {{"from", Role::kInput, values}, {"to", Role::kOutput, values}}};
  };
  EXPECT_NE(neighbours->races({impatient(0), impatient(1)}, kPlain).find("to differs"),
            std::string::npos);
  EXPECT_NE(neighbours->races({impatient(0), impatient(1)}, kInAGraph).find("to differs"),
            std::string::npos);
}

TEST_P(DependentLaunch, EveryFamilyWaitsOnAlignedRows) {
  expect_no_races_in_any_family(HQ_BF16, {144, 512});
}
TEST_P(DependentLaunch, EveryFamilyWaitsOnUnalignedRows) {
  expect_no_races_in_any_family(HQ_F16, {131, 302});
}

TEST_P(DependentLaunch, LongRowsWait) {
  for (const Shape& shape : {Shape{1, 7168}, {2, 32800}}) {
    expect_no_races([&](uint64_t seed) { return row_kernels(HQ_BF16, shape, seed); });
  }
}

TEST_P(DependentLaunch, CountsAreReadAfterTheWait) {
  expect_no_races([](uint64_t seed) { return row_kernels(HQ_BF16, {2, 9, 512}, seed); });
}

// The producer idles until the host has enqueued the whole chain.
TEST_P(DependentLaunch, OurKernelsWaitForEachOther) {
  constexpr uint32_t kIdleMicroseconds = 3000;
  for (const auto& [rows, width] : {std::pair{1, 4096}, {64, 7168}, {33, 1002}, {1024, 2048}}) {
    const std::array turns{chain(rows, width, 0), chain(rows, width, 1)};
    EXPECT_EQ(neighbours->races(turns, kPlain, kIdleMicroseconds), "");
    EXPECT_EQ(neighbours->races(turns, kInAGraph), "");
  }
}

class GraphEdges : public TargetTest {};
HQ_INSTANTIATE_ON(GraphEdges, cuda_targets());

// A graph keeps how each kernel was launched.
TEST_P(GraphEdges, AreProgrammaticWhereTheTargetAndTheGpuAllow) {
  int version = 0;
  call(Entry<int*>("cuDriverGetVersion"), &version);
  if (version < 12030) GTEST_SKIP() << "edges have types from CUDA 12.3 on";
  const Handle stream = make_stream(context.device);
  context.stream = stream.get();
  const bool is_programmatic = GetParam() == kTarget && has_dependent_launch(context.device);

  // The driver's CUgraphEdgeData.
  struct EdgeData {
    uint8_t from_port, to_port, type, reserved[5];
  };
  for (const Case& test_case : every_operator(HQ_BF16, {144, 512})) {
    Trial trial(context, test_case);
    check(trial);
    const Handle graph = capture(stream.get(), [&] {
      for (int twice = 0; twice < 2; twice++) EXPECT_EQ(trial.run(), HQ_OK) << hq_last_error();
    });
    std::array<void*, 16> from{};
    std::array<void*, 16> to{};
    std::array<EdgeData, 16> edges{};
    size_t count = edges.size();
    call(Entry<void*, void**, void**, EdgeData*, size_t*>("cuGraphGetEdges_v2"), graph.get(),
         from.data(), to.data(), edges.data(), &count);
    ASSERT_EQ(count, 2 * trial.kernels().size() - 1) << trial.description();
    for (const EdgeData& edge : std::span(edges).first(count)) {
      EXPECT_EQ(edge.type, is_programmatic ? 1 : 0) << trial.description();
    }
  }
}

}  // namespace
