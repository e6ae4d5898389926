#include "cli/conversion/band_quantizer.h"

#include "runtime/src/formats.h"

namespace cli {
namespace {

using halquant::Tensor;

Tensor matrix_of(std::span<const std::byte> values, hq_dtype dtype, const Band& band) {
  return {
      values.data(), dtype, {static_cast<int64_t>(band.rows), static_cast<int64_t>(band.columns)}};
}

}  // namespace

Tensor BandQuantizer::Buffer::place(const Tensor& tensor) {
  const size_t bytes = tensor.bytes();
  if (tensor.device.type == HQ_CPU) return tensor.over(host_.take(bytes).data());
  if (!twin_ || twin_->size() < bytes) twin_.emplace(tensor.device, bytes);
  return tensor.over(twin_->data());
}

Tensor BandQuantizer::Buffer::send(const Tensor& on_host, hq_device device) {
  if (device.type == HQ_CPU) return on_host;
  const Tensor placed = place(Tensor(nullptr, on_host.dtype, on_host.shape(), device));
  harness::upload(device, placed.data,
                  {static_cast<const std::byte*>(on_host.data), on_host.bytes()});
  return placed;
}

std::span<const std::byte> BandQuantizer::Buffer::fetch(const Tensor& placed) {
  const std::span bytes = host_.take(placed.bytes());
  if (twin_) harness::download(placed.device, bytes, placed.data);
  return bytes;
}

BandQuantizer::BandQuantizer(hq_device device) : context_(device) {
  context_.threads = 1;  // the bands are what runs in parallel
}

float BandQuantizer::global_scale_of(std::span<const std::byte> values, hq_dtype dtype,
                                     const Band& band) {
  halquant::Context on_cpu;
  on_cpu.threads = 1;
  const Tensor x = matrix_of(values, dtype, band);
  const Tensor workspace = halquant::global_scale_workspace(x);
  float result = 0;
  halquant::global_scale(on_cpu, x, Tensor(&result, HQ_F32, {1}),
                         workspace.over(workspace_.take(workspace.bytes()).data()));
  return result;
}

BandQuantizer::Result BandQuantizer::quantize(std::span<const std::byte> values, hq_dtype dtype,
                                              const Band& band,
                                              const halquant::QuantizeOptions& options,
                                              float global_scale) {
  const Tensor x = values_.send(matrix_of(values, dtype, band), context_.device);
  options_ = options;
  if (hq::find_format(options.format)->has_global_scale()) {
    global_scale_on_host_ = global_scale;
    placed_global_scale_ =
        global_scale_.send(Tensor(&global_scale_on_host_, HQ_F32, {1}), context_.device);
    options_.global_scale = &placed_global_scale_;
  }
  const halquant::Quantized out = halquant::quantize_outputs(x, options_);
  latest_ = {codes_.place(out.codes), scales_.place(out.scales)};
  halquant::quantize(context_, x, latest_, options_);
  return {codes_.fetch(latest_.codes), scales_.fetch(latest_.scales), latest_.scales.dtype};
}

std::span<const float> BandQuantizer::restore() {
  const int64_t columns =
      latest_.codes.sizes[1] * hq::info(latest_.codes.dtype).numbers_per_element();
  const Tensor y =
      restored_.place(Tensor(nullptr, HQ_F32, {latest_.codes.sizes[0], columns}, context_.device));
  halquant::DequantizeOptions inverse(options_.format);
  inverse.block = options_.block;
  inverse.global_scale = options_.global_scale;
  halquant::dequantize(context_, latest_, y, inverse);
  const std::span bytes = restored_.fetch(y);
  return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace cli
