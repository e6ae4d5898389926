// The element types. Kernels carry each as an unsigned integer of its size, because Halide's own
// narrow floats lose NaN or do not compile for PTX.
#pragma once

#include <Halide.h>
#include <halquant/halquant.h>

#include <map>
#include <string>

namespace hq::gen {

// Numbered as in the C ABI, because some kernels take a dtype as an argument.
enum class DType {
  kF32 = HQ_F32,
  kF16 = HQ_F16,
  kBf16 = HQ_BF16,
  kE4m3 = HQ_E4M3,
  kE5m2 = HQ_E5M2,
  kHif8 = HQ_HIF8,
  kInt8 = HQ_INT8,
  kInt32 = HQ_INT32,
};

inline std::map<std::string, DType> dtype_names() {
  return {{"f32", DType::kF32},   {"f16", DType::kF16},   {"bf16", DType::kBf16},
          {"e4m3", DType::kE4m3}, {"e5m2", DType::kE5m2}, {"hif8", DType::kHif8},
          {"int8", DType::kInt8}};
}

inline Halide::Type storage_type(DType dtype) {
  if (dtype == DType::kF32 || dtype == DType::kInt32) return Halide::UInt(32);
  return Halide::UInt(dtype == DType::kF16 || dtype == DType::kBf16 ? 16 : 8);
}

}  // namespace hq::gen
