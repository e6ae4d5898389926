#pragma once

namespace hq::gen {

// The operations that a target has as instructions. They give the same bytes as the software ones.
struct Hardware {
  bool f16 = false;
  bool bf16 = false;
  bool fp8 = false;
  bool hif8 = false;
  bool int8 = false;
  bool rounding = false;
  bool clamping = false;      // A minimum and a maximum that keep NaN.
  bool multiply_add = false;  // Used only where the product is exact.
  bool fused = false;         // One for any product, which only SiLU uses.
  bool fast_division = false;
  bool pairs = false;             // Sums and products of two f16 or bf16 at once.
  bool maskless = false;          // There are no mask registers, so a select is a blend.
  bool slow_selects = false;      // And a blend is not one step.
  bool wide_lanes = false;        // Arithmetic in 16 bits is no cheaper than in 32.
  bool tile_conversions = false;  // Between f32 and the types of 16 bits.
  bool any_nan_payload = false;   // Arithmetic may make a NaN with any bits set.
};

}  // namespace hq::gen
