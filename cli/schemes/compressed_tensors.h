// The schemes in the format of compressed-tensors, which transformers, vLLM and SGLang read.
#pragma once

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/schemes/scheme.h"

namespace cli {

class CompressedTensors : public Scheme {
 public:
  // The words of the config and of the safetensors header.
  struct Description {
    hq_format arithmetic;
    const char* format;
    const char* strategy;
    const char* codes;
    const char* scales = nullptr;       // null for the weight's dtype
    const char* activations = nullptr;  // their strategy, if they are quantized as the model runs
  };

  explicit CompressedTensors(const Description& description) : description_(description) {}

  halquant::QuantizeOptions arithmetic() const override {
    return defaults_of(description_.arithmetic);
  }
  LayerTensors tensors_of(const std::string& weight, const Sizes& shape,
                          hq_dtype dtype) const override;
  std::string quantization_config(const SkipLists& lists) const override;
  std::vector<std::string> loaders() const override {
    return {"transformers", "transformers_dequantize", "vllm"};
  }

 private:
  std::string arguments(const char* strategy, bool dynamic) const;

  Description description_;
};

struct Fp8Row : CompressedTensors {
  Fp8Row()
      : CompressedTensors({HQ_E4M3, "float-quantized", "channel", "F8_E4M3", "F32", "token"}) {}
};

struct Int8 : CompressedTensors {
  Int8() : CompressedTensors({HQ_INT8, "int-quantized", "channel", "I8", "F32", "token"}) {}
};

struct Nvfp4 : CompressedTensors {
  Nvfp4()
      : CompressedTensors({HQ_NVFP4, "nvfp4-pack-quantized", "tensor_group", "U8", "F8_E4M3"}) {}
};

struct Mxfp4 : CompressedTensors {
  Mxfp4() : CompressedTensors({HQ_MXFP4, "mxfp4-pack-quantized", "group", "U8", "U8"}) {}
};

struct Mxfp8 : CompressedTensors {
  Mxfp8() : CompressedTensors({HQ_MXFP8, "mxfp8-quantized", "group", "F8_E4M3", "U8", "group"}) {}
};

// Its group is the one asked for, or else the largest that divides every converted layer.
class Int4 : public CompressedTensors {
 public:
  explicit Int4(const SchemeOptions& options);

  halquant::QuantizeOptions arithmetic() const override;
  void fit_to(std::span<const uint64_t> widths) override;

 private:
  bool is_given_;
  hq_block group_;
};

}  // namespace cli
