// The dtypes and the formats, as data. The generators, the runtime, the bindings and the benchmarks
// all read these two tables, and keep no list of their own.
#pragma once

#include <halquant/halquant.h>

#include <algorithm>
#include <initializer_list>
#include <iterator>

constexpr bool operator==(hq_block left, hq_block right) {
  return left.rows == right.rows && left.columns == right.columns;
}

namespace hq {

struct DTypeInfo {
  static constexpr int kInteger = -1;

  const char* name;
  const char* torch_name;  // NumPy has the same, but for pairs, which are uint8 there.
  hq_dtype id;
  int bits;           // Of one number.
  int mantissa_bits;  // kInteger for an integer.
  float largest;

  constexpr bool is_integer() const { return mantissa_bits == kInteger; }
  // 4-bit numbers come in pairs, so that an element is whole bytes.
  constexpr int numbers_per_element() const { return bits < 8 ? 2 : 1; }
  constexpr int element_bytes() const { return bits * numbers_per_element() / 8; }
};

// In the order of their numbers.
inline constexpr DTypeInfo kDTypes[] = {
    {"f32", "float32", HQ_F32, 32, 23, 0x1.FFFFFEp127F},
    {"f16", "float16", HQ_F16, 16, 10, 65504},
    {"bf16", "bfloat16", HQ_BF16, 16, 7, 0x1.FEp127F},
    {"e4m3", "float8_e4m3fn", HQ_E4M3, 8, 3, 448},
    {"e5m2", "float8_e5m2", HQ_E5M2, 8, 2, 57344},
    {"hif8", "uint8", HQ_HIF8, 8, 3, 32768},
    {"int8", "int8", HQ_INT8, 8, DTypeInfo::kInteger, 127},
    {"int32", "int32", HQ_INT32, 32, DTypeInfo::kInteger, 0x1p31F},
    {"e8m0", "float8_e8m0fnu", HQ_E8M0, 8, 0, 0x1p127F},
    {"e2m1x2", "float4_e2m1fn_x2", HQ_E2M1X2, 4, 1, 6},
    {"int4x2", "uint8", HQ_INT4X2, 4, DTypeInfo::kInteger, 7},
};

// NULL for an unknown dtype.
constexpr const DTypeInfo* find_dtype(hq_dtype dtype) {
  return dtype >= 1 && dtype <= std::ssize(kDTypes) ? &kDTypes[dtype - 1] : nullptr;
}

constexpr const DTypeInfo& info(hq_dtype dtype) { return kDTypes[dtype - 1]; }

// The side of a tile, and the width that kernels take narrow blocks in.
inline constexpr int kTileSide = 128;

inline constexpr hq_block kDefaultBlock{0, 0};
inline constexpr hq_block kWholeTensor{HQ_ALL_ROWS, HQ_WHOLE_ROW};
inline constexpr hq_block kWholeRow{1, HQ_WHOLE_ROW};
inline constexpr hq_block k1x128{1, kTileSide};
inline constexpr hq_block kTile{kTileSide, kTileSide};

// How a block's largest magnitude becomes its scale. generators/pipeline/scale.cpp has each.
enum class Scaling {
  kQuotient,  // It is brought to `scale_max`.
  kExponent,  // The scale is a power of two.
  kTwoLevel,  // The scale is itself a code, under a global scale.
};

// Stands for the dtype of the values that are quantized.
inline constexpr hq_dtype kDTypeOfValues = 0;

struct Format {
  const char* name;
  hq_format id;
  hq_dtype codes;
  hq_dtype scales;
  Scaling scaling;
  float scale_max;
  std::initializer_list<hq_block> blocks;  // The first is the default.
  std::initializer_list<hq_rule> rules;    // Likewise. A format with none has a formula of its own.

  constexpr bool takes(hq_block block) const { return std::ranges::count(blocks, block) > 0; }
  constexpr hq_block default_block() const { return *blocks.begin(); }
  constexpr hq_dtype scales_for(hq_dtype values) const {
    return scales == kDTypeOfValues ? values : scales;
  }
  // Such scales go with one small block, and may be swizzled.
  constexpr bool has_byte_scales() const {
    return scales != kDTypeOfValues && info(scales).bits == 8;
  }
  // Whether a kernel writes its codes transposed.
  constexpr bool transposes(hq_block block) const {
    return takes(kTile) || (id == HQ_INT8 && (block == kWholeRow || block == kDefaultBlock));
  }
  constexpr bool has_global_scale() const { return scaling == Scaling::kTwoLevel; }
};

// clang-format off
inline constexpr Format kFormats[] = {
    {"e4m3", HQ_E4M3, HQ_E4M3, HQ_F32, Scaling::kQuotient, 448,
     {kWholeRow, k1x128, kTile, kWholeTensor}, {HQ_RULE_DIVIDE, HQ_RULE_MULTIPLY, HQ_RULE_POW2}},
    {"e5m2", HQ_E5M2, HQ_E5M2, HQ_F32, Scaling::kQuotient, 57344,
     {kWholeRow, k1x128, kTile, kWholeTensor}, {HQ_RULE_DIVIDE, HQ_RULE_MULTIPLY, HQ_RULE_POW2}},
    {"hif8", HQ_HIF8, HQ_HIF8, HQ_F32, Scaling::kQuotient, 15,  // It is precise only near 1.
     {kWholeRow, kWholeTensor}, {HQ_RULE_DIVIDE, HQ_RULE_MULTIPLY, HQ_RULE_POW2}},
    {"int8", HQ_INT8, HQ_INT8, HQ_F32, Scaling::kQuotient, 127,
     {kWholeRow, kWholeTensor}, {HQ_RULE_DIVIDE, HQ_RULE_MULTIPLY, HQ_RULE_POW2}},
    {"mxfp8", HQ_MXFP8, HQ_E4M3, HQ_E8M0, Scaling::kExponent, 448,
     {{1, 32}}, {HQ_RULE_CEIL, HQ_RULE_EVEN, HQ_RULE_FLOOR}},
    {"mxfp4", HQ_MXFP4, HQ_E2M1X2, HQ_E8M0, Scaling::kExponent, 6,
     {{1, 32}}, {HQ_RULE_EVEN, HQ_RULE_CEIL, HQ_RULE_FLOOR}},
    {"nvfp4", HQ_NVFP4, HQ_E2M1X2, HQ_E4M3, Scaling::kTwoLevel, 6,
     {{1, 16}}, {}},
    {"int4", HQ_INT4, HQ_INT4X2, kDTypeOfValues, Scaling::kQuotient, 7.5,
     {k1x128, {1, 64}, {1, 32}}, {}},
};
// clang-format on

// NULL for an unknown format.
constexpr const Format* find_format(hq_format format) {
  const Format* found = std::ranges::find(kFormats, format, &Format::id);
  return found != std::end(kFormats) ? found : nullptr;
}

// By their numbers in halquant.h.
inline constexpr const char* kRuleNames[] = {"divide", "multiply", "pow2", "ceil", "even", "floor"};
inline constexpr const char* kScaleLayoutNames[] = {"plain", "scaled_mm", "deepgemm", "swizzled"};

// Swizzled scales come in tiles of this many.
inline constexpr hq_block kSwizzleTile{128, 4};

}  // namespace hq
