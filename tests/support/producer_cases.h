// Cases of quantize_rms_norm and quantize_swiglu, with the reference's answers:
//
//   check(swiglu(x, limit).into({quantize_options(kBlock1x128)}));
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/reference/producers.h"
#include "tests/support/quantizing.h"

namespace support {

using reference::NormInputs;

// The inputs of a producer, and the y that it must quantize.
struct Producer {
  Case into(const Quantizing& how) const;

  // With the codes and scales that are expected of `composed`, a case of hq_quantize() on y.
  Case into(const Quantizing& how, const Case& composed) const;

  std::string label;
  std::vector<Operand> operands;
  Array y;
  std::function<Call(const hq_quantize_options&)> call;
  std::function<hq_status(const Tensors&, const hq_quantize_options*, hq_tensor*)>
      describe_workspace;
};

struct NormChoices {
  float epsilon = 1e-6F;
  float gamma_offset = 0;
  bool returns_y = false;
};

Producer rms_norm(const NormInputs& in, const NormChoices& choices = {});
Producer swiglu(const Array& x, std::optional<float> limit = std::nullopt);

// These pass on the very pointer that they are given.
Call rms_norm_call(const hq_quantize_rms_norm_options* norm, const hq_quantize_options& options);
Call swiglu_call(const hq_quantize_swiglu_options* swiglu, const hq_quantize_options& options);

// x with a normal gamma and residual.
NormInputs with_residual(const Array& x, uint64_t seed = 0);

// Each row of the gates, followed by that of the ups.
Array side_by_side(const Array& gates, const Array& ups);

// On normal data, with a y of this shape: the norm, with a residual and returning y, then SwiGLU.
std::vector<Producer> both_producers(hq_dtype dtype, const Shape& shape, uint64_t seed = 0);

// A few of the producers' combinations, for x of about this shape, and counts if it has rank 3. The
// options depend on the shape alone.
std::vector<Case> serving_operators(hq_dtype dtype, const Shape& shape, uint64_t seed = 0);

}  // namespace support
