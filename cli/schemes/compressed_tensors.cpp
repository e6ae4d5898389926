#include "cli/schemes/compressed_tensors.h"

#include <algorithm>
#include <string_view>

#include "cli/failure.h"
#include "cli/io/json.h"

namespace cli {
namespace {

const hq::Format& int4_format() { return *hq::find_format(HQ_INT4); }

}  // namespace

LayerTensors CompressedTensors::tensors_of(const std::string& weight, const Sizes& shape,
                                           hq_dtype dtype) const {
  const auto [rows, columns] = std::pair(shape[0], shape[1]);
  LayerTensors tensors{{weight, description_.codes, shape},
                       {weight + "_scale",
                        description_.scales != nullptr ? description_.scales : stored_dtype(dtype),
                        {rows, columns / block(columns).columns}}};
  if (has_4_bit_codes(description_.arithmetic)) {
    const bool is_in_words = tensors.codes.dtype == "I32";
    tensors.codes.name += "_packed";
    tensors.codes.shape[1] /= is_in_words ? 8 : 2;
    if (is_in_words) tensors.shape = {weight + "_shape", "I64", {2}};
  }
  if (has_global_scale()) tensors.global_scale = {weight + "_global_scale", "F32", {1}};
  return tensors;
}

std::string CompressedTensors::arguments(const char* strategy, bool dynamic) const {
  const hq::Format& format = *hq::find_format(description_.arithmetic);
  const hq::DTypeInfo& codes = hq::info(format.codes);
  json::Fields fields = {{"num_bits", std::to_string(codes.bits)},
                         {"type", json::string(codes.is_integer() ? "int" : "float")},
                         {"strategy", json::string(strategy)}};
  if (group_size() != 0) fields.emplace_back("group_size", std::to_string(group_size()));
  fields.emplace_back("symmetric", "true");
  fields.emplace_back("dynamic", json::boolean(dynamic));
  if (format.has_byte_scales()) {
    fields.emplace_back(
        "scale_dtype",
        json::string(format.scales == HQ_E8M0 ? "torch.uint8" : "torch.float8_e4m3fn"));
  }
  return json::object(fields);
}

std::string CompressedTensors::quantization_config(const SkipLists& lists) const {
  const std::string format = json::string(description_.format);
  const char* activations = description_.activations;
  const std::string group = json::object(
      {{"targets", R"(["Linear"])"},
       {"format", format},
       {"weights", arguments(description_.strategy, false)},
       {"input_activations", activations == nullptr ? "null" : arguments(activations, true)}});
  return json::object({{"quant_method", R"("compressed-tensors")"},
                       {"format", format},
                       {"quantization_status", R"("compressed")"},
                       {"config_groups", json::object({{"group_0", group}})},
                       {"ignore", json::strings(lists.ignore())}});
}

// Until it is fitted, the smallest group lets the most layers in.
Int4::Int4(const SchemeOptions& options)
    : CompressedTensors({HQ_INT4, "pack-quantized", "group", "I32"}),
      is_given_(options.group_size != 0),
      group_(*std::rbegin(int4_format().blocks)) {
  if (!is_given_) return;
  group_.columns = static_cast<decltype(group_.columns)>(options.group_size);
  if (!int4_format().takes(group_)) {
    throw Failure(ExitCode::kUsage, "--group-size must be 32, 64 or 128 for int4");
  }
}

halquant::QuantizeOptions Int4::arithmetic() const {
  halquant::QuantizeOptions options = CompressedTensors::arithmetic();
  options.block = group_;
  return options;
}

void Int4::fit_to(std::span<const uint64_t> widths) {
  if (is_given_) return;
  group_ = *std::ranges::find_if(int4_format().blocks, [&](hq_block group) {
    return std::ranges::all_of(widths, [&](uint64_t width) { return width % group.columns == 0; });
  });
}

}  // namespace cli
