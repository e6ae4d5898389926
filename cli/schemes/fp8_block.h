// DeepSeek's format: e4m3, with a scale for each block of 128 by 128.
#pragma once

#include "cli/io/json.h"
#include "cli/schemes/scheme.h"

namespace cli {

class Fp8Block : public Scheme {
 public:
  Fp8Block(const SchemeOptions& options, Stacking stacking)
      : options_(options), stacking_(stacking) {}

  halquant::QuantizeOptions arithmetic() const override {
    halquant::QuantizeOptions options;
    options.block = halquant::kBlock128x128;
    options.rule = options_.pow2_scales ? HQ_RULE_POW2 : HQ_RULE_MULTIPLY;
    return options;
  }

  LayerTensors tensors_of(const std::string& weight, const Sizes& shape, hq_dtype) const override {
    Sizes grid = shape;
    for (uint64_t& side : std::span(grid).last(2)) side = blocks_along(side, 128);
    return {{weight, "F8_E4M3", shape}, {weight + "_scale_inv", "F32", grid}};
  }

  std::string quantization_config(const SkipLists& lists) const override {
    json::Fields fields = {{"quant_method", R"("fp8")"},
                           {"fmt", R"("e4m3")"},
                           {"activation_scheme", R"("dynamic")"},
                           {"weight_block_size", "[128, 128]"}};
    if (options_.pow2_scales) fields.emplace_back("scale_fmt", R"("ue8m0")");
    fields.emplace_back("ignored_layers", json::strings(lists.ignored_layers()));
    fields.emplace_back("modules_to_not_convert", json::strings(lists.modules_to_not_convert()));
    return json::object(fields);
  }

  std::vector<std::string> loaders() const override {
    return {"transformers_cpu", "transformers_gpu", "vllm"};
  }

  // On a CPU, transformers infers the block from the shape of the scales.
  Block grain() const override { return options_.convert_ragged ? Block{} : Scheme::grain(); }

  Stacking stacking() const override { return stacking_; }
  bool has_block_options() const override { return true; }

 private:
  SchemeOptions options_;
  Stacking stacking_;
};

}  // namespace cli
