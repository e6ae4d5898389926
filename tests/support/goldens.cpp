#include "tests/support/goldens.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "tests/support/producer_cases.h"

namespace support {
namespace {

using nlohmann::json;
using std::filesystem::path;
using Arrays = std::map<std::string, Array>;

constexpr int kVersion = 1;

path goldens_folder() {
  if (const char* given = std::getenv("HALQUANT_GOLDENS")) return given;
  path relative = "tests/goldens";
  if (exists(relative)) return relative;
  return canonical(path("/proc/self/exe")).parent_path() / "../.." / relative;
}

std::ifstream open(const char* name) {
  const path file = goldens_folder() / name;
  std::ifstream in(file, std::ios::binary);
  if (!in) throw std::runtime_error("cannot read " + file.string() + ": set HALQUANT_GOLDENS");
  in.exceptions(std::ios::failbit);
  return in;
}

hq_dtype dtype_named(const std::string& name) {
  for (hq_dtype dtype = HQ_F32; hq_dtype_name(dtype) != nullptr; dtype++) {
    if (name == hq_dtype_name(dtype)) return dtype;
  }
  throw std::runtime_error("the goldens name an unknown dtype, " + name);
}

Array read_tensor(const json& entry, std::ifstream& data) {
  Array array(dtype_named(entry.at(0)), entry.at(1).get<Shape>());
  data.seekg(entry.at(2).get<int64_t>());
  data.read(reinterpret_cast<char*>(array.data()),
            array.count() * reference::element_bytes(array.dtype()));
  return array;
}

Arrays read_tensors(const json& entries, std::ifstream& data) {
  Arrays tensors;
  for (const auto& [name, entry] : entries.items()) tensors[name] = read_tensor(entry, data);
  return tensors;
}

hq_format format_named(const std::string& name) {
  for (const hq_format format : kSmallBlockFormats) {
    if (name == hq_format_name(format)) return format;
  }
  return dtype_named(name);
}

hq_block block_in(const json& options) {
  const json block = options.value("block", json("row"));
  if (block == "tensor") return kWholeTensor;
  return block == "row" ? kWholeRow : hq_block{block.at(0), block.at(1)};
}

// A missing option keeps the header's default, so the goldens pin the defaults too.
hq_quantize_options quantize_options_in(const json& given) {
  static const std::map<std::string, hq_rule> rules{
      {"divide", HQ_RULE_DIVIDE}, {"multiply", HQ_RULE_MULTIPLY}, {"pow2", HQ_RULE_POW2},
      {"ceil", HQ_RULE_CEIL},     {"even", HQ_RULE_EVEN},         {"floor", HQ_RULE_FLOOR}};
  hq_quantize_options options = HQ_QUANTIZE_OPTIONS_INIT;
  if (given.contains("format")) options = halquant::QuantizeOptions(format_named(given["format"]));
  if (given.contains("block")) options.block = block_in(given);
  if (given.contains("rule")) options.rule = rules.at(given["rule"]);
  if (given.value("scale_layout", "plain") == "swizzled") options.scale_layout = HQ_SCALES_SWIZZLED;
  options.amax_floor = given.value("amax_floor", options.amax_floor);
  options.scale_max = given.value("scale_max", options.scale_max);
  return options;
}

BlockwiseOptions blockwise_options_in(const json& given) {
  BlockwiseOptions options = HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT;
  const auto read_flag = [&](const char* name, int32_t& flag) {
    flag = given.value(name, flag != 0) ? 1 : 0;
  };
  read_flag("input_transpose", options.input_transpose);
  read_flag("output_scale_transpose", options.output_scale_transpose);
  read_flag("return_transpose_only", options.return_transpose_only);
  read_flag("using_pow2_scale", options.using_pow2_scale);
  read_flag("using_ue8m0_scale", options.using_ue8m0_scale);
  options.epsilon = given.value("epsilon", options.epsilon);
  if (given.contains("output_type")) options.output_type = dtype_named(given["output_type"]);
  if (given.contains("quant_method")) {
    options.quant_method = given["quant_method"] == "1x128" ? kBlock1x128 : kBlock128x128;
  }
  return options;
}

Array or_else(const Arrays& tensors, const char* name, const Array& fallback) {
  return tensors.contains(name) ? tensors.at(name) : fallback;
}

float global_scale_in(const Arrays& tensors) {
  return tensors.contains("global_scale") ? tensors.at("global_scale").value(0) : 1;
}

// Reads options over the header's defaults.
struct Reader {
  template <typename Field>
  const Reader& operator()(const char* name, Field& field) const {
    field = given.value(name, field);
    return *this;
  }
  const json& given;
};

Case rms_norm_case_for(const Reader& read, const Arrays& tensors) {
  RmsNormOptions options = HQ_RMS_NORM_QUANT_OPTIONS_INIT;
  read("epsilon", options.epsilon);
  RmsNormInputs in{
      tensors.at("x"), tensors.at("gamma"), {}, tensors.at("scale"), tensors.at("offset")};
  if (tensors.contains("beta")) in.beta = tensors.at("beta");
  return rms_norm_case(in, tensors.at("codes").dtype(), options);
}

Case affine_case_for(const Reader& read, const Arrays& tensors) {
  const Array& x = tensors.at("x");
  const AffineInputs in{x, or_else(tensors, "dy", x), or_else(tensors, "scale", {}),
                        or_else(tensors, "zero_point", {})};
  const auto case_with = [&](auto options) -> Case {
    read("quant_min", options.quant_min)("quant_max", options.quant_max);
    return affine_cases(in, options)[tensors.contains("dy") ? kBackward : kForward];
  };
  PerChannelOptions per_channel = HQ_PER_CHANNEL_AFFINE_OPTIONS_INIT;
  PerTensorOptions per_tensor = HQ_PER_TENSOR_AFFINE_OPTIONS_INIT;
  read("axis", per_channel.axis)("scale", per_tensor.scale)("zero_point", per_tensor.zero_point);
  return tensors.contains("scale") ? case_with(per_channel) : case_with(per_tensor);
}

Case qat_case_for(const std::string& name, const Reader& read, Golden& golden) {
  const Arrays& tensors = golden.tensors;
  const Array& weight = tensors.at("weight");
  const QatInputs in{weight, or_else(tensors, "g", weight), tensors.at("scale"),
                     or_else(tensors, "offset", {})};
  const auto case_with = [&](const auto& cases, auto options) -> Case {
    read("eps", options.eps);
    golden.autograd = [=] { return autograd(in, options); };
    return cases(in, options)[tensors.contains("g") ? kBackward : kForward];
  };
  if (name == "qat_asymmetric_per_group") {
    AsymmetricOptions options = HQ_QAT_ASYMMETRIC_OPTIONS_INIT;
    read("group_size", options.group_size)("bit", options.bit)("clip_val", options.clip_val);
    return case_with(qat_per_group_cases, options);
  }
  SymmetricOptions options = HQ_QAT_SYMMETRIC_OPTIONS_INIT;
  read("min_v", options.min_v)("max_v", options.max_v);
  return case_with(name.ends_with("tensor") ? qat_per_tensor_cases : qat_per_channel_cases,
                   options);
}

Quantizing quantizing_in(const json& options, const Arrays& tensors) {
  Quantizing how{quantize_options_in(options), std::nullopt, global_scale_in(tensors)};
  if (tensors.contains("scale")) how.scale = tensors.at("scale").value(0);
  return how;
}

Producer rms_norm_for(const Reader& read, const Golden& golden) {
  const halquant::QuantizeRmsNormOptions defaults;
  NormChoices choices{defaults.epsilon, defaults.gamma_offset, true};
  read("epsilon", choices.epsilon)("gamma_offset", choices.gamma_offset);
  NormInputs in{golden.tensors.at("x"), golden.tensors.at("gamma")};
  if (golden.before.contains("residual")) in.residual = golden.before.at("residual");
  return rms_norm(in, choices);
}

Case dequantize_case_for(const json& options, const Arrays& tensors) {
  const reference::Quantized in{tensors.at("codes"), tensors.at("scales")};
  const hq_dtype dtype = tensors.at("y").dtype();
  if (!options.contains("format")) return dequantize_case(in, block_in(options), dtype);
  return small_block_dequantize_case(in, quantize_options_in(options), dtype,
                                     global_scale_in(tensors));
}

Case case_for(const std::string& name, const json& options, Golden& golden) {
  const Arrays& tensors = golden.tensors;
  if (name == "rms_norm_quant") return rms_norm_case_for({options}, tensors);
  if (name.ends_with("_affine")) return affine_case_for({options}, tensors);
  if (name.starts_with("qat_")) return qat_case_for(name, {options}, golden);
  if (name == "dequantize") return dequantize_case_for(options, tensors);
  const Array& x = tensors.at("x");
  if (name == "encode") return encode_case(x, tensors.at("codes").dtype());
  if (name == "quantize") return quantize_case(x, quantizing_in(options, tensors));
  if (name == "quantize_rms_norm")
    return rms_norm_for({options}, golden).into(quantizing_in(options, tensors));
  if (name == "quantize_swiglu") {
    const Producer gated =
        options.contains("limit") ? swiglu(x, options["limit"].get<float>()) : swiglu(x);
    return gated.into(quantizing_in(options, tensors));
  }
  if (name == "global_scale") return global_scale_case(x);
  if (name == "fp8_quant") return fp8_quant_case(x);
  if (name == "fp8_quant_blockwise") return blockwise_case(x, blockwise_options_in(options));
  throw std::runtime_error("the goldens name an unknown operator, " + name);
}

}  // namespace

std::vector<Golden> read_goldens() {
  const json index = json::parse(open("goldens.json"));
  if (index.at("version") != kVersion)
    throw std::runtime_error("the goldens are of another version");
  std::ifstream data = open("goldens.bin");
  std::vector<Golden> goldens;
  for (const json& entry : index.at("cases")) {
    Golden& golden = goldens.emplace_back();
    golden.tensors = read_tensors(entry.at("tensors"), data);
    golden.before = read_tensors(entry.value("before", json::object()), data);
    golden.yardsticks = read_tensors(entry.value("yardsticks", json::object()), data);
    golden.test_case = case_for(entry.at("operator"), entry.at("options"), golden);
  }
  return goldens;
}

uint64_t read_digest(const std::string& name) {
  return std::stoull(json::parse(open("goldens.json")).at("digests").at(name).get<std::string>(),
                     nullptr, 16);
}

}  // namespace support
