#include "cli/band_quantizer.h"

namespace cli {
namespace {

using halquant::Tensor;

constexpr size_t kMaxElements = BandQuantizer::kMaxBlocks * kBlockSide * kBlockSide;

}  // namespace

BandQuantizer::Buffer::Buffer(hq_device device, size_t bytes) : host(halquant::kCpu, bytes) {
  if (device.type != HQ_CPU) twin.emplace(device, bytes);
}

std::span<const std::byte> BandQuantizer::Buffer::fetch(const Tensor& tensor) const {
  const std::span bytes(host.data(), tensor.bytes());
  if (twin) harness::download(tensor.device, bytes, tensor.data);
  return bytes;
}

BandQuantizer::BandQuantizer(hq_device device)
    : context_(device),
      values_(device, kMaxElements * sizeof(float)),
      codes_(device, kMaxElements),
      scales_(device, kMaxBlocks * sizeof(float)),
      restored_(device, kMaxElements * sizeof(float)) {}

BandQuantizer::Result BandQuantizer::quantize(hq_dtype dtype, uint64_t rows, uint64_t columns) {
  const int64_t shape[] = {static_cast<int64_t>(rows), static_cast<int64_t>(columns)};
  const Tensor values(values_.where_kernels_run(), dtype, shape, context_.device);
  const Tensor restored(restored_.where_kernels_run(), HQ_F32, shape, context_.device);
  if (values_.twin) harness::upload(values.device, values.data, input().first(values.bytes()));

  halquant::QuantizeOptions options;
  options.block = halquant::kBlock128x128;
  options.rule = HQ_RULE_MULTIPLY;
  halquant::Quantized out = halquant::quantize_outputs(values, options);
  out.codes.data = codes_.where_kernels_run();
  out.scales.data = scales_.where_kernels_run();
  halquant::quantize(context_, values, out, options);

  halquant::DequantizeOptions inverse;
  inverse.block = options.block;
  halquant::dequantize(context_, out, restored, inverse);
  return {codes_.fetch(out.codes), scales_.fetch(out.scales), restored_.fetch(restored)};
}

}  // namespace cli
