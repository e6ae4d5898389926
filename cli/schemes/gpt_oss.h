// MXFP4 as gpt-oss is published: only the experts, and those still stacked.
#pragma once

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/io/json.h"
#include "cli/schemes/scheme.h"

namespace cli {

class GptOssMxfp4 : public Scheme {
 public:
  halquant::QuantizeOptions arithmetic() const override { return defaults_of(HQ_MXFP4); }

  LayerTensors tensors_of(const std::string& weight, const Sizes& shape, hq_dtype) const override {
    const uint64_t groups = shape[2] / 32;
    return {{weight + std::string(kBlocksEnding), "U8", {shape[0], shape[1], groups, 16}},
            {weight + "_scales", "U8", {shape[0], shape[1], groups}}};
  }

  std::string quantization_config(const SkipLists& lists) const override {
    return json::object(
        {{"quant_method", R"("mxfp4")"},
         {"modules_to_not_convert", json::strings(lists.modules_to_not_convert())}});
  }

  std::vector<std::string> loaders() const override { return {"transformers_dequantize", "vllm"}; }
  Stacking stacking() const override { return Stacking::kByOutputs; }
  bool converts_only_experts() const override { return true; }
};

}  // namespace cli
