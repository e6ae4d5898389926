#include "cli/schemes/band_quantizer.h"

namespace cli {

using halquant::Tensor;

Tensor BandQuantizer::Buffer::place(const Tensor& tensor) {
  const size_t bytes = tensor.bytes();
  if (tensor.device.type == HQ_CPU) return tensor.over(host_.take(bytes).data());
  if (!twin_ || twin_->size() < bytes) twin_.emplace(tensor.device, bytes);
  return tensor.over(twin_->data());
}

std::span<const std::byte> BandQuantizer::Buffer::fetch(const Tensor& placed) {
  const std::span bytes = host_.take(placed.bytes());
  if (twin_) harness::download(placed.device, bytes, placed.data);
  return bytes;
}

BandQuantizer::BandQuantizer(hq_device device, hq_rule rule) : context_(device) {
  context_.threads = 1;  // the bands are what runs in parallel
  options_.block = halquant::kBlock128x128;
  options_.rule = rule;
}

BandQuantizer::Result BandQuantizer::quantize(std::span<const std::byte> values, hq_dtype dtype,
                                              const Band& band) {
  Tensor x(values.data(), dtype,
           {static_cast<int64_t>(band.rows), static_cast<int64_t>(band.columns)}, context_.device);
  if (x.device.type != HQ_CPU) {
    x = values_.place(x);
    harness::upload(x.device, x.data, values);
  }
  const halquant::Quantized out = halquant::quantize_outputs(x, options_);
  latest_ = {codes_.place(out.codes), scales_.place(out.scales)};
  halquant::quantize(context_, x, latest_, options_);
  return {codes_.fetch(latest_.codes), scales_.fetch(latest_.scales)};
}

std::span<const float> BandQuantizer::restore() {
  const Tensor y = restored_.place(Tensor(nullptr, HQ_F32, latest_.codes.shape(), context_.device));
  halquant::DequantizeOptions inverse;
  inverse.block = options_.block;
  halquant::dequantize(context_, latest_, y, inverse);
  const std::span bytes = restored_.fetch(y);
  return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace cli
