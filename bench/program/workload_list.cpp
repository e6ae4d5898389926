#include "bench/program/workload_list.h"

#include <array>
#include <bit>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace bench {
namespace {

using harness::Operator;
using harness::Shape;

class List {
 public:
  void add(Group group, const harness::Workload& workload) {
    if (seen_.emplace(workload.name(), workload.threads).second) {
      entries.push_back({group, workload});
    }
  }

  // A name that ends in a star stands for all that start with it.
  void add(Group group, std::string_view name, hq_dtype dtype, Shape shape) {
    for (const Operator& op : harness::operators()) {
      const bool wanted = name.ends_with('*') ? op.name.starts_with(name.substr(0, name.size() - 1))
                                              : op.name == name;
      if (wanted) add(group, {&op, dtype, shape});
    }
  }

  void add_every_operator(Group group, Shape usual, int64_t threads) {
    for (const Operator& op : harness::operators()) {
      if (op.usage.counted) continue;
      add(group, {&op, op.usage.dtype, op.usage.shape.value_or(usual), threads});
    }
  }

  void add_experts(Shape usual) {
    for (const Operator& op : harness::operators()) {
      if (op.usage.counted) add(Group::kExperts, {&op, op.usage.dtype, usual});
    }
  }

  // The cells of bench/engines.json.
  void add_decode() {
    for (const char* name : {"quantize_row_divide", "quantize_1x128_scaled_mm", "norm_given",
                             "add_norm_row", "add_norm_1x128", "swiglu_1x128"}) {
      for (const int64_t columns : {4096, 7168}) {
        for (const int64_t rows : {1, 64, 512, 16384}) {
          const harness::Workload workload{&harness::find_operator(name), HQ_BF16, {rows, columns}};
          entries.push_back({Group::kDecode, workload, rows < 1000 ? 20U : 1U});
        }
      }
    }
  }

  void add_variations(Shape usual) {
    for (const Operator& op : harness::operators()) {
      if (!op.usage.varied) continue;
      for (const hq_dtype dtype : {HQ_F16, HQ_F32}) add(Group::kDtypes, {&op, dtype, usual});
      for (const int64_t columns : {32, 64}) {
        if (!op.usage.wide) add(Group::kShortRows, {&op, HQ_BF16, with_columns(usual, columns)});
      }
      for (const Shape shape : {Shape{8184, 2560}, {8191, 7164}}) {
        add(Group::kRagged, {&op, HQ_BF16, shape});
      }
    }
    add(Group::kDtypes, "affine*", HQ_BF16, {16384, 4096});
    add(Group::kShortRows, "rms_norm*", HQ_BF16, with_columns(usual, 4096));
  }

  // Powers of two, widths between them, and those of some models.
  void add_widths(Shape usual) {
    const auto values = static_cast<int64_t>(std::bit_floor<uint64_t>(usual.rows * usual.columns));
    std::set<int64_t> widths{3,   6,   12,   24,    33,     48,      96,
                             192, 576, 1001, 53248, 151936, 1 << 21, values};
    for (int64_t width = 1; width <= 1 << 24; width *= width < 256 ? 2 : 4) widths.insert(width);
    for (const char* name :
         {"quantize_row_divide", "dequantize_row", "rms_norm_quant_int8", "affine_first_axis"}) {
      for (const int64_t width : widths) {
        if (width <= values) add(Group::kWidths, name, HQ_BF16, {values / width, width});
      }
    }
  }

  void add_scaled(Group group, Shape shape, int64_t threads = 0) {
    for (const Operator& op : harness::operators()) {
      if (op.usage.scaled) add(group, {&op, HQ_BF16, shape, threads});
    }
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
  constexpr std::array kNames = {"memory", "dtypes",  "short_rows", "ragged",  "widths", "upstream",
                                 "sizes",  "threads", "call",       "experts", "decode"};
  return kNames.at(static_cast<size_t>(group));
}

Shape usual_shape(hq_device_type device) {
  return device == HQ_CPU ? harness::kLargeShape : Shape{32768, 7168};
}

Shape with_columns(Shape shape, int64_t columns) {
  return {shape.rows * shape.columns / columns, columns};
}

std::vector<Entry> workload_list(Shape usual, int64_t all_threads) {
  List list;
  list.add_every_operator(Group::kMemory, usual, 0);
  list.add_variations(usual);
  list.add_widths(usual);
  list.add_upstream();
  for (const int64_t rows :
       {int64_t{1}, int64_t{16}, int64_t{128}, int64_t{1024}, usual.rows, 10 * usual.rows}) {
    list.add_scaled(Group::kSizes, {rows, usual.columns});
  }
  if (all_threads > 1) list.add_every_operator(Group::kThreads, usual, 1);
  for (int64_t threads = 1; threads < all_threads; threads *= 2) {
    list.add_scaled(Group::kThreads, usual, threads);
  }
  list.add(Group::kCall, "*", HQ_BF16, {1, 128});
  list.add_experts(usual);
  list.add_decode();
  return list.entries;
}

}  // namespace bench
