#include "bench/program/workload_list.h"

#include <array>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace bench {
namespace {

using harness::Shape;

constexpr std::array kMainDynamic = {
    "quantize_1x128_divide",      "quantize_1x128_multiply", "quantize_128x128_divide",
    "quantize_128x128_multiply",  "quantize_row_divide",     "quantize_row_multiply",
    "dequantize_1x128",           "dequantize_128x128",      "dequantize_row",
    "blockwise_1x128_transposed",
};

// One for each access pattern, or nearly.
constexpr std::array kScaled = {
    "quantize_1x128_multiply", "quantize_row_divide",      "blockwise_1x128_transposed",
    "dequantize_1x128",        "qat_per_channel_backward", "rms_norm_quant_int8",
};

class List {
 public:
  // A name that ends in a star stands for all that start with it.
  void add(Group group, std::string_view name, hq_dtype dtype, Shape shape, int64_t threads = 0) {
    for (const harness::Operator& op : harness::operators()) {
      const bool wanted = name.ends_with('*') ? op.name.starts_with(name.substr(0, name.size() - 1))
                                              : op.name == name;
      const harness::Workload workload{&op, dtype, shape, threads};
      if (wanted && seen_.emplace(workload.name(), threads).second) {
        entries.push_back({group, workload});
      }
    }
  }

  void add_every_operator(Group group, Shape usual, int64_t threads) {
    for (const harness::Operator& op : harness::dynamic_operators()) {
      add(group, op.name, HQ_BF16, usual, threads);
    }
    add(group, "qat*", HQ_BF16, {38344, 2048}, threads);
    for (const char* name : {"affine_per*", "affine_first*", "affine_last*"}) {
      add(group, name, HQ_F32, {8192, 4096}, threads);
    }
    add(group, "affine_short*", HQ_F32, {8192, 4608}, threads);  // 512 channels of 3x3
    add(group, "rms_norm*", HQ_BF16, usual, threads);
  }

  void add_variations(Shape usual) {
    for (const char* name : kMainDynamic) {
      for (const hq_dtype dtype : {HQ_F16, HQ_F32}) add(Group::kDtypes, name, dtype, usual);
      for (const int64_t columns : {32, 64}) {
        add(Group::kShortRows, name, HQ_BF16, with_columns(usual, columns));
      }
      for (const Shape shape : {Shape{8184, 2560}, {8191, 7164}}) {
        add(Group::kRagged, name, HQ_BF16, shape);
      }
    }
    add(Group::kDtypes, "affine*", HQ_BF16, {16384, 4096});
    add(Group::kShortRows, "rms_norm*", HQ_BF16, with_columns(usual, 4096));
  }

  void add_upstream() {
    constexpr Group kGroup = Group::kUpstream;
    // PyPTO
    for (const int64_t rows : {768, 1024}) add(kGroup, "qat_group_128*", HQ_BF16, {rows, 2048});
    add(kGroup, "qat_per*", HQ_BF16, {153376, 2048});
    // torch_npu, and FlagGems
    add(kGroup, "rms_norm*", HQ_F16, {4, 32});
    for (const char* name : {"affine_first_axis", "affine_last_axis"}) {
      add(kGroup, name, HQ_F32, {16, 32});
    }
    // TileOPs
    for (const hq_dtype dtype : {HQ_BF16, HQ_F16}) add(kGroup, "fp8_quant", dtype, {8192, 64});
    add(kGroup, "fp8_quant", HQ_F32, {4096, 128});
    add(kGroup, "fp8_quant", HQ_F32, {16384, 32});
    add(kGroup, "fp8_quant", HQ_F16, {4096, 64});
    // Paddle
    for (const char* name : {"blockwise_1x128", "blockwise_1x128_transposed"}) {
      for (const Shape shape : {Shape{32768, 7168}, {80, 4096}, {129, 508}}) {
        add(kGroup, name, HQ_BF16, shape);
      }
      for (const Shape shape : {Shape{1536, 4096}, {8184, 2560}}) add(kGroup, name, HQ_F16, shape);
    }
  }

  std::vector<Entry> entries;

 private:
  std::set<std::pair<std::string, int64_t>> seen_;
};

}  // namespace

const char* name_of(Group group) {
  constexpr std::array kNames = {"memory",   "dtypes", "short_rows", "ragged",
                                 "upstream", "sizes",  "threads",    "call"};
  return kNames.at(static_cast<size_t>(group));
}

Shape usual_shape(hq_device_type device) {
  return device == HQ_CPU ? harness::kLargeShape : Shape{32768, 7168};
}

Shape with_columns(Shape shape, int64_t columns) {
  return {shape.rows * shape.columns / columns, columns};
}

std::vector<Entry> workload_list(hq_device_type device, int64_t all_threads) {
  const Shape usual = usual_shape(device);
  List list;
  list.add_every_operator(Group::kMemory, usual, 0);
  list.add_variations(usual);
  list.add_upstream();
  for (const char* name : kScaled) {
    for (const int64_t rows :
         {int64_t{1}, int64_t{16}, int64_t{128}, int64_t{1024}, usual.rows, 10 * usual.rows}) {
      list.add(Group::kSizes, name, HQ_BF16, {rows, usual.columns});
    }
  }
  if (device == HQ_CPU && all_threads > 1) {
    list.add_every_operator(Group::kThreads, usual, 1);
    for (int64_t threads = 1; threads < all_threads; threads *= 2) {
      for (const char* name : kScaled) list.add(Group::kThreads, name, HQ_BF16, usual, threads);
    }
  }
  list.add(Group::kCall, "*", HQ_BF16, {1, 128});
  return list.entries;
}

}  // namespace bench
