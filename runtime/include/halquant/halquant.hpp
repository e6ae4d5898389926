// The C ABI for C++20: defaults are filled in, and a failed status becomes an exception.
// halquant.h documents the arguments.
#pragma once

#if __cplusplus < 202002L
#error "halquant.hpp needs C++20; halquant.h does not"
#endif

#include <halquant/halquant.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace halquant {

class Error : public std::runtime_error {
 public:
  Error(hq_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] hq_status status() const noexcept { return status_; }

 private:
  hq_status status_;
};

inline void throw_if_failed(hq_status status) {
  if (status != HQ_OK) throw Error(status, hq_last_error());
}

inline constexpr hq_device kCpu{HQ_CPU, 0};
constexpr hq_device cuda(int32_t index = 0) { return {HQ_CUDA, index}; }
constexpr hq_device ascend(int32_t index = 0) { return {HQ_ASCEND, index}; }

inline constexpr hq_block kWholeTensor{HQ_ALL_ROWS, HQ_WHOLE_ROW};
inline constexpr hq_block kWholeRow{1, HQ_WHOLE_ROW};
inline constexpr hq_block kBlock1x128{1, 128};
inline constexpr hq_block kBlock128x128{128, 128};

// A view: it does not own its memory.
struct Tensor : hq_tensor {
  Tensor() : hq_tensor{} {}
  Tensor(const hq_tensor& tensor) : hq_tensor(tensor) {}

  // Contiguous. The library writes only to the tensors that are passed as outputs.
  Tensor(const void* memory, hq_dtype type, std::span<const int64_t> shape, hq_device where = kCpu)
      : hq_tensor{} {
    throw_if_failed(hq_tensor_init(this, const_cast<void*>(memory), type, where,
                                   static_cast<int32_t>(shape.size()), shape.data()));
  }
  Tensor(const void* memory, hq_dtype type, std::initializer_list<int64_t> shape,
         hq_device where = kCpu)
      : Tensor(memory, type, std::span(shape.begin(), shape.size()), where) {}

  [[nodiscard]] std::span<const int64_t> shape() const {
    return {sizes, static_cast<size_t>(rank)};
  }

  [[nodiscard]] size_t bytes() const {
    size_t result = 0;
    throw_if_failed(hq_tensor_bytes(this, &result));
    return result;
  }

  // The same shape and strides over other memory.
  [[nodiscard]] Tensor over(void* memory) const {
    Tensor result = *this;
    result.data = memory;
    return result;
  }
};

struct Context : hq_context {
  explicit Context(hq_device where = kCpu, void* device_stream = nullptr)
      : hq_context(HQ_CONTEXT_INIT) {
    device = where;
    stream = device_stream;
  }

  [[nodiscard]] std::string chosen_target() const {
    const char* name = nullptr;
    throw_if_failed(hq_context_target(this, &name));
    return name;
  }

  [[nodiscard]] int64_t chosen_threads() const {
    int64_t count = 0;
    throw_if_failed(hq_context_threads(this, &count));
    return count;
  }
};

inline std::vector<std::string> targets() {
  std::vector<std::string> names;
  for (int32_t i = 0; hq_target_name(i) != nullptr; i++) names.emplace_back(hq_target_name(i));
  return names;
}

struct QuantizeOptions : hq_quantize_options {
  QuantizeOptions() : hq_quantize_options(HQ_QUANTIZE_OPTIONS_INIT) {}
  explicit QuantizeOptions(hq_format wanted)
      : hq_quantize_options(HQ_QUANTIZE_OPTIONS_FOR(wanted)) {}
};

struct DequantizeOptions : hq_dequantize_options {
  DequantizeOptions() : hq_dequantize_options(HQ_DEQUANTIZE_OPTIONS_INIT) {}
  explicit DequantizeOptions(hq_format wanted)
      : hq_dequantize_options(HQ_DEQUANTIZE_OPTIONS_FOR(wanted)) {}
};

struct BlockwiseOptions : hq_fp8_quant_blockwise_options {
  BlockwiseOptions() : hq_fp8_quant_blockwise_options(HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT) {}
};

struct Quantized {
  Tensor codes;
  Tensor scales;
};

// A pair that the options do not ask for stays default-constructed.
struct QuantizedPair {
  Quantized direct;
  Quantized transposed;
};

inline Quantized quantize_outputs(const Tensor& x, const QuantizeOptions& options = {}) {
  Quantized out;
  throw_if_failed(hq_quantize_outputs(&x, &options, &out.codes, &out.scales));
  return out;
}

inline Tensor quantize_workspace(const Tensor& x, const QuantizeOptions& options) {
  Tensor workspace;
  throw_if_failed(hq_quantize_workspace(&x, &options, &workspace));
  return workspace;
}

inline void quantize(const Context& context, const Tensor& x, const Quantized& out,
                     const QuantizeOptions& options = {}) {
  throw_if_failed(hq_quantize(&context, &x, &options, &out.codes, &out.scales));
}

inline Tensor quantize_with_transpose_workspace(const Tensor& x, const QuantizeOptions& options) {
  Tensor workspace;
  throw_if_failed(hq_quantize_with_transpose_workspace(&x, &options, &workspace));
  return workspace;
}

inline void quantize_with_transpose(const Context& context, const Tensor& x,
                                    const QuantizedPair& out, const QuantizeOptions& options = {}) {
  throw_if_failed(hq_quantize_with_transpose(&context, &x, &options, &out.direct.codes,
                                             &out.direct.scales, &out.transposed.codes,
                                             &out.transposed.scales));
}

inline Tensor global_scale_workspace(const Tensor& x) {
  Tensor workspace;
  throw_if_failed(hq_global_scale_workspace(&x, &workspace));
  return workspace;
}

inline void global_scale(const Context& context, const Tensor& x, const Tensor& out,
                         const Tensor& workspace) {
  throw_if_failed(hq_global_scale(&context, &x, &out, &workspace));
}

inline void dequantize(const Context& context, const Quantized& in, const Tensor& y,
                       const DequantizeOptions& options = {}) {
  throw_if_failed(hq_dequantize(&context, &in.codes, &in.scales, &options, &y));
}

inline void encode(const Context& context, const Tensor& x, const Tensor& codes) {
  throw_if_failed(hq_encode(&context, &x, &codes));
}

inline Quantized fp8_quant_outputs(const Tensor& x) {
  Quantized out;
  throw_if_failed(hq_fp8_quant_outputs(&x, &out.scales, &out.codes));
  return out;
}

inline void fp8_quant(const Context& context, const Tensor& x, const Quantized& out) {
  throw_if_failed(hq_fp8_quant(&context, &x, &out.scales, &out.codes));
}

inline QuantizedPair fp8_quant_blockwise_outputs(const Tensor& x,
                                                 const BlockwiseOptions& options = {}) {
  QuantizedPair out;
  throw_if_failed(hq_fp8_quant_blockwise_outputs(&x, &options, &out.direct.codes,
                                                 &out.direct.scales, &out.transposed.codes,
                                                 &out.transposed.scales));
  return out;
}

inline void fp8_quant_blockwise(const Context& context, const Tensor& x, const QuantizedPair& out,
                                const BlockwiseOptions& options = {}) {
  throw_if_failed(hq_fp8_quant_blockwise(&context, &x, &options, &out.direct.codes,
                                         &out.direct.scales, &out.transposed.codes,
                                         &out.transposed.scales));
}

struct QuantizeRmsNormOptions : hq_quantize_rms_norm_options {
  QuantizeRmsNormOptions() : hq_quantize_rms_norm_options(HQ_QUANTIZE_RMS_NORM_OPTIONS_INIT) {}
};

inline Tensor quantize_rms_norm_workspace(const Tensor& x, const QuantizeOptions& options,
                                          const std::optional<Tensor>& y = {}) {
  Tensor workspace;
  throw_if_failed(hq_quantize_rms_norm_workspace(&x, &options, y ? &*y : nullptr, &workspace));
  return workspace;
}

inline void quantize_rms_norm(const Context& context, const Tensor& x, const Tensor& gamma,
                              const std::optional<Tensor>& residual, const Quantized& out,
                              const QuantizeOptions& options = {},
                              const QuantizeRmsNormOptions& norm = {},
                              const std::optional<Tensor>& y = {}) {
  throw_if_failed(hq_quantize_rms_norm(&context, &x, &gamma, residual ? &*residual : nullptr, &norm,
                                       &options, &out.codes, &out.scales, y ? &*y : nullptr));
}

struct QuantizeSwigluOptions : hq_quantize_swiglu_options {
  QuantizeSwigluOptions() : hq_quantize_swiglu_options(HQ_QUANTIZE_SWIGLU_OPTIONS_INIT) {}
  explicit QuantizeSwigluOptions(float wanted_limit)
      : hq_quantize_swiglu_options{sizeof(hq_quantize_swiglu_options), wanted_limit, 1} {}
};

inline Quantized quantize_swiglu_outputs(const Tensor& x, const QuantizeOptions& options = {}) {
  Quantized out;
  throw_if_failed(hq_quantize_swiglu_outputs(&x, &options, &out.codes, &out.scales));
  return out;
}

inline Tensor quantize_swiglu_workspace(const Tensor& x, const QuantizeOptions& options) {
  Tensor workspace;
  throw_if_failed(hq_quantize_swiglu_workspace(&x, &options, &workspace));
  return workspace;
}

inline void quantize_swiglu(const Context& context, const Tensor& x, const Quantized& out,
                            const QuantizeOptions& options = {},
                            const QuantizeSwigluOptions& swiglu = {}) {
  throw_if_failed(hq_quantize_swiglu(&context, &x, &swiglu, &options, &out.codes, &out.scales));
}

struct RmsNormOptions : hq_rms_norm_quant_options {
  RmsNormOptions() : hq_rms_norm_quant_options(HQ_RMS_NORM_QUANT_OPTIONS_INIT) {}
};

inline void rms_norm_quant(const Context& context, const Tensor& x, const Tensor& gamma,
                           const std::optional<Tensor>& beta, const Tensor& scale,
                           const Tensor& offset, const Tensor& codes,
                           const RmsNormOptions& options = {}) {
  throw_if_failed(hq_rms_norm_quant(&context, &x, &gamma, beta ? &*beta : nullptr, &scale, &offset,
                                    &options, &codes));
}

struct PerChannelAffineOptions : hq_per_channel_affine_options {
  PerChannelAffineOptions() : hq_per_channel_affine_options(HQ_PER_CHANNEL_AFFINE_OPTIONS_INIT) {}
};

struct PerTensorAffineOptions : hq_per_tensor_affine_options {
  PerTensorAffineOptions() : hq_per_tensor_affine_options(HQ_PER_TENSOR_AFFINE_OPTIONS_INIT) {}
};

inline void fake_quantize_per_channel_affine(const Context& context, const Tensor& x,
                                             const Tensor& scale, const Tensor& zero_point,
                                             const Tensor& y,
                                             const PerChannelAffineOptions& options) {
  throw_if_failed(
      hq_fake_quantize_per_channel_affine(&context, &x, &scale, &zero_point, &options, &y));
}

inline void fake_quantize_per_channel_affine_backward(const Context& context, const Tensor& dy,
                                                      const Tensor& x, const Tensor& scale,
                                                      const Tensor& zero_point, const Tensor& dx,
                                                      const PerChannelAffineOptions& options) {
  throw_if_failed(hq_fake_quantize_per_channel_affine_backward(&context, &dy, &x, &scale,
                                                               &zero_point, &options, &dx));
}

inline void fake_quantize_per_tensor_affine(const Context& context, const Tensor& x,
                                            const Tensor& y,
                                            const PerTensorAffineOptions& options) {
  throw_if_failed(hq_fake_quantize_per_tensor_affine(&context, &x, &options, &y));
}

inline void fake_quantize_per_tensor_affine_backward(const Context& context, const Tensor& dy,
                                                     const Tensor& x, const Tensor& dx,
                                                     const PerTensorAffineOptions& options) {
  throw_if_failed(hq_fake_quantize_per_tensor_affine_backward(&context, &dy, &x, &options, &dx));
}

struct QatSymmetricOptions : hq_qat_symmetric_options {
  QatSymmetricOptions() : hq_qat_symmetric_options(HQ_QAT_SYMMETRIC_OPTIONS_INIT) {}
};

struct QatAsymmetricOptions : hq_qat_asymmetric_options {
  QatAsymmetricOptions() : hq_qat_asymmetric_options(HQ_QAT_ASYMMETRIC_OPTIONS_INIT) {}
};

inline void qat_symmetric_per_channel(const Context& context, const Tensor& weight,
                                      const Tensor& scale, const Tensor& y,
                                      const QatSymmetricOptions& options = {}) {
  throw_if_failed(hq_qat_symmetric_per_channel(&context, &weight, &scale, &options, &y));
}

inline void qat_symmetric_per_channel_backward(const Context& context, const Tensor& g,
                                               const Tensor& weight, const Tensor& scale,
                                               const Tensor& dw, const Tensor& dscale,
                                               const QatSymmetricOptions& options = {}) {
  throw_if_failed(
      hq_qat_symmetric_per_channel_backward(&context, &g, &weight, &scale, &options, &dw, &dscale));
}

inline void qat_symmetric_per_tensor(const Context& context, const Tensor& weight,
                                     const Tensor& scale, const Tensor& y,
                                     const QatSymmetricOptions& options = {}) {
  throw_if_failed(hq_qat_symmetric_per_tensor(&context, &weight, &scale, &options, &y));
}

inline Tensor qat_symmetric_per_tensor_backward_workspace(const Tensor& weight) {
  Tensor workspace;
  throw_if_failed(hq_qat_symmetric_per_tensor_backward_workspace(&weight, &workspace));
  return workspace;
}

inline void qat_symmetric_per_tensor_backward(const Context& context, const Tensor& g,
                                              const Tensor& weight, const Tensor& scale,
                                              const Tensor& dw, const Tensor& dscale,
                                              const Tensor& workspace,
                                              const QatSymmetricOptions& options = {}) {
  throw_if_failed(hq_qat_symmetric_per_tensor_backward(&context, &g, &weight, &scale, &options, &dw,
                                                       &dscale, &workspace));
}

inline void qat_asymmetric_per_group(const Context& context, const Tensor& weight,
                                     const Tensor& scale, const Tensor& offset, const Tensor& y,
                                     const QatAsymmetricOptions& options = {}) {
  throw_if_failed(hq_qat_asymmetric_per_group(&context, &weight, &scale, &offset, &options, &y));
}

inline void qat_asymmetric_per_group_backward(const Context& context, const Tensor& g,
                                              const Tensor& weight, const Tensor& scale,
                                              const Tensor& offset, const Tensor& dw,
                                              const Tensor& dscale, const Tensor& doffset,
                                              const QatAsymmetricOptions& options = {}) {
  throw_if_failed(hq_qat_asymmetric_per_group_backward(&context, &g, &weight, &scale, &offset,
                                                       &options, &dw, &dscale, &doffset));
}

}  // namespace halquant
