// The operators that round values and keep their dtype, with their gradients.
#include "call.h"
#include "operators.h"
#include "single.h"

namespace halquant::python {
namespace {

hq_per_channel_affine_options per_channel_options(int32_t axis, int64_t quant_min,
                                                  int64_t quant_max) {
  hq_per_channel_affine_options options = HQ_PER_CHANNEL_AFFINE_OPTIONS_INIT;
  options.axis = axis;
  options.quant_min = quant_min;
  options.quant_max = quant_max;
  return options;
}

nb::object per_channel_affine(nb::handle values, nb::handle scale, nb::handle zero_point,
                              int32_t axis, int64_t quant_min, int64_t quant_max) {
  Call call(values);
  const Array x = call.input("x", values);
  const Array y = call.allocate_like(x);
  call.run(hq_fake_quantize_per_channel_affine, x, call.input("scale", scale, Layout::kAny),
           call.input("zero_point", zero_point, Layout::kAny),
           per_channel_options(axis, quant_min, quant_max), y);
  return y.object;
}

nb::object per_channel_affine_backward(nb::handle dy, nb::handle values, nb::handle scale,
                                       nb::handle zero_point, int32_t axis, int64_t quant_min,
                                       int64_t quant_max) {
  Call call(values);
  const Array x = call.input("x", values);
  const Array dx = call.allocate_like(x);
  call.run(hq_fake_quantize_per_channel_affine_backward, call.input("dy", dy), x,
           call.input("scale", scale, Layout::kAny),
           call.input("zero_point", zero_point, Layout::kAny),
           per_channel_options(axis, quant_min, quant_max), dx);
  return dx.object;
}

hq_per_tensor_affine_options per_tensor_options(double scale, double zero_point, bool is_integer,
                                                int64_t quant_min, int64_t quant_max) {
  hq_per_tensor_affine_options options = HQ_PER_TENSOR_AFFINE_OPTIONS_INIT;
  options.scale = single(scale);
  options.zero_point = single(zero_point);
  options.zero_point_dtype = is_integer ? HQ_INT32 : HQ_F32;
  options.quant_min = quant_min;
  options.quant_max = quant_max;
  return options;
}

nb::object per_tensor_affine(nb::handle values, double scale, double zero_point, bool is_integer,
                             int64_t quant_min, int64_t quant_max) {
  Call call(values);
  const Array x = call.input("x", values);
  const Array y = call.allocate_like(x);
  call.run(hq_fake_quantize_per_tensor_affine, x,
           per_tensor_options(scale, zero_point, is_integer, quant_min, quant_max), y);
  return y.object;
}

nb::object per_tensor_affine_backward(nb::handle dy, nb::handle values, double scale,
                                      double zero_point, bool is_integer, int64_t quant_min,
                                      int64_t quant_max) {
  Call call(values);
  const Array x = call.input("x", values);
  const Array dx = call.allocate_like(x);
  call.run(hq_fake_quantize_per_tensor_affine_backward, call.input("dy", dy), x,
           per_tensor_options(scale, zero_point, is_integer, quant_min, quant_max), dx);
  return dx.object;
}

hq_qat_symmetric_options symmetric_options(double eps, double min_v, double max_v) {
  hq_qat_symmetric_options options = HQ_QAT_SYMMETRIC_OPTIONS_INIT;
  options.eps = single(eps);
  options.min_v = single(min_v);
  options.max_v = single(max_v);
  return options;
}

template <auto kFunction>
nb::object symmetric(nb::handle weights, nb::handle scale, double eps, double min_v, double max_v) {
  Call call(weights);
  const Array weight = call.input("weight", weights);
  const Array y = call.allocate_like(weight);
  call.run(kFunction, weight, call.input("scale", scale, Layout::kAny),
           symmetric_options(eps, min_v, max_v), y);
  return y.object;
}

template <bool kPerTensor>
nb::tuple symmetric_backward(nb::handle gradient, nb::handle weights, nb::handle scales, double eps,
                             double min_v, double max_v) {
  const auto options = symmetric_options(eps, min_v, max_v);
  const Layout layout = kPerTensor ? Layout::kContiguous : Layout::kRows;
  Call call(weights);
  const Array weight = call.input("weight", weights, layout);
  const Array g = call.input("g", gradient, layout);
  const Array scale = call.input("scale", scales, Layout::kAny);
  const Array dw = call.allocate_like(weight);
  const Array dscale = call.allocate_like(scale);
  if constexpr (kPerTensor) {
    hq_tensor workspace;
    call.check(hq_qat_symmetric_per_tensor_backward_workspace(&weight.tensor, &workspace));
    call.run(hq_qat_symmetric_per_tensor_backward, g, weight, scale, options, dw, dscale,
             call.allocate_workspace(workspace));
  } else {
    call.run(hq_qat_symmetric_per_channel_backward, g, weight, scale, options, dw, dscale);
  }
  return nb::make_tuple(dw.object, dscale.object);
}

hq_qat_asymmetric_options asymmetric_options(int64_t group_size, int32_t bit, double eps,
                                             double clip_val) {
  hq_qat_asymmetric_options options = HQ_QAT_ASYMMETRIC_OPTIONS_INIT;
  options.group_size = group_size;
  options.bit = bit;
  options.eps = single(eps);
  options.clip_val = single(clip_val);
  return options;
}

nb::object asymmetric(nb::handle weights, nb::handle scale, nb::handle offset, int64_t group_size,
                      int32_t bit, double eps, double clip_val) {
  Call call(weights);
  const Array weight = call.input("weight", weights);
  const Array y = call.allocate_like(weight);
  call.run(hq_qat_asymmetric_per_group, weight, call.input("scale", scale, Layout::kAny),
           call.input("offset", offset, Layout::kAny),
           asymmetric_options(group_size, bit, eps, clip_val), y);
  return y.object;
}

nb::tuple asymmetric_backward(nb::handle g, nb::handle weights, nb::handle scales,
                              nb::handle offsets, int64_t group_size, int32_t bit, double eps,
                              double clip_val) {
  Call call(weights);
  const Array weight = call.input("weight", weights);
  const Array scale = call.input("scale", scales, Layout::kAny);
  const Array offset = call.input("offset", offsets, Layout::kAny);
  const Array dw = call.allocate_like(weight);
  const Array dscale = call.allocate_like(scale);
  const Array doffset = call.allocate_like(offset);
  call.run(hq_qat_asymmetric_per_group_backward, call.input("g", g), weight, scale, offset,
           asymmetric_options(group_size, bit, eps, clip_val), dw, dscale, doffset);
  return nb::make_tuple(dw.object, dscale.object, doffset.object);
}

}  // namespace

void bind_fake_quantization(nb::module_& module) {
  bind(module, "fake_quantize_per_channel_affine", per_channel_affine);
  bind(module, "fake_quantize_per_channel_affine_backward", per_channel_affine_backward);
  bind(module, "fake_quantize_per_tensor_affine", per_tensor_affine);
  bind(module, "fake_quantize_per_tensor_affine_backward", per_tensor_affine_backward);
  bind(module, "qat_symmetric_per_channel", symmetric<hq_qat_symmetric_per_channel>);
  bind(module, "qat_symmetric_per_channel_backward", symmetric_backward<false>);
  bind(module, "qat_symmetric_per_tensor", symmetric<hq_qat_symmetric_per_tensor>);
  bind(module, "qat_symmetric_per_tensor_backward", symmetric_backward<true>);
  bind(module, "qat_asymmetric_per_group", asymmetric);
  bind(module, "qat_asymmetric_per_group_backward", asymmetric_backward);
}

}  // namespace halquant::python
