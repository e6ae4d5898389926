// The scale stage: from a block's largest magnitude to its scale, and from a value to the number
// that is encoded.
#pragma once

#include <memory>
#include <vector>

#include "pipeline/kernel.h"

namespace hq::gen {

// The rules cost the same, so they are arguments of a kernel and not variants of it.
struct ScaleOptions {
  Input<bool> divides{"divides"};            // The rule `divide`; otherwise `multiply` or `pow2`.
  Input<bool> power_of_two{"power_of_two"};  // The rule `pow2`.
  Input<float> amax_floor{"amax_floor"};
  Input<float> scale_max{"scale_max"};
  Input<int> exponent_carry{"exponent_carry"};  // What an MX rule adds to the maximum's bits.
  AnyTensor global_scale{"global_scale"};
};

class Scaler {
 public:
  // A block's scaling starts with these. The factor is NaN if the block has a NaN or an infinity.
  // The scale is its bits, in a uint32.
  enum Part { kFactor, kScale };

  virtual ~Scaler() = default;

  virtual std::vector<Expr> scaling(const Expr& amax) const = 0;
  virtual Expr apply(const Expr& value, const Halide::Tuple& scaling) const {
    return value * scaling[kFactor];
  }
};

// The quickest division of 16-bit values on a GPU has a second, rare case in each vector. That is
// too much code for a kernel that also transposes.
enum class Division { kQuickest, kCompact };

std::unique_ptr<Scaler> make_scaler(const Kernel& kernel, const Format& format,
                                    ScaleOptions& options, Division division = Division::kQuickest);

// The global scale that brings a tensor's largest magnitude to the top of a two-level format.
Expr global_scale_for(const Format& format, const Expr& amax);

// `value`, or NaN if the global scale is not positive and finite.
Expr if_valid_global_scale(const Expr& global_scale, const Expr& value);

}  // namespace hq::gen
