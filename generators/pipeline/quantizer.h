// The stages that follow a producer of values:
//
//   scaling = scale(values, scope)
//   store(encode(values, scaling), scaling)
//
// The values are bit patterns in the dtype that `input` names, with zeros all around the tensor.
// The format is the one that `output` names.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "pipeline/kernel.h"
#include "pipeline/scale.h"

namespace hq::gen {

// In place of f32 scales, their exponents: a byte for each row, even if a whole tile shares one.
struct PackedScales {
  explicit PackedScales(const std::string& name) : extent(name), address(name) {}

  OutputTensor* bytes = nullptr;
  Extent extent;
  ScaleAddress address;
};

// The codes and scales of one orientation.
struct QuantizedOutputs {
  explicit QuantizedOutputs(std::string name_suffix)
      : suffix(std::move(name_suffix)), extent("scales" + suffix), address("scales" + suffix) {}

  // In a generator's configure(). `packed_scales` may be NULL.
  void declare(Kernel& kernel, PackedScales* packed_scales);

  // What a kernel must cover, since padding lies past the values.
  Space covering(Space space) const;

  std::string suffix;
  OutputTensor* codes = nullptr;
  OutputTensor* scales = nullptr;
  Extent extent;
  ScaleAddress address;
  PackedScales* packed = nullptr;
};

class Quantizer {
 public:
  // The stages are added to `stages`, for the caller to hand to `schedule`.
  Quantizer(const Kernel& kernel, ScaleOptions& options, Schedule& schedule, Stages& stages,
            Division division = Division::kQuickest);

  // The columns of a kernel's block that share a scale, or 0 if all do.
  static int segment_width(const Format& format) {
    return format.has_byte_scales() ? format.default_block().columns : 0;
  }

  // `outer_maximum` is the bits of an f32: the largest magnitude of a block that reaches beyond the
  // kernel's, or 0.
  Scoped scale(const Func& values, Scope scope, const Expr& outer_maximum = {});
  Expr encode(const Func& values, const Scoped& scaling) const;

  // `wanted` says which of the codes are stored.
  void store(const QuantizedOutputs& outputs, const Expr& codes, const Scoped& scaling,
             const Expr& wanted);
  void store_transposed(const QuantizedOutputs& outputs, const Func& codes, const Scoped& scaling);

 private:
  void store_scales(const QuantizedOutputs& outputs, const Scoped& scaling, Scope line);
  void store_segment_scales(const QuantizedOutputs& outputs, const Scoped& scaling);
  Expr covers(const Extent& extent, Scope scope) const;

  const Kernel& kernel_;
  const Format& format_;
  Schedule& schedule_;
  Stages& stages_;
  std::unique_ptr<Scaler> scaler_;
};

}  // namespace hq::gen
