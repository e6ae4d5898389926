// Every way to quantize behind one type, for what takes them all: the producers and `counts`.
#pragma once

#include <optional>
#include <vector>

#include "tests/support/small_block_cases.h"

namespace support {

struct Quantizing {
  bool takes_counts() const { return options.block.rows == 1; }

  // Whether it is one kernel with a producer, for x of this dtype.
  bool is_fused(hq_dtype dtype) const;

  hq_quantize_options options;
  std::optional<float> scale = std::nullopt;
  float global_scale = kSomeGlobalScale;  // if the format has one
};

Quantizing by_given_scale(float scale, hq_format format = HQ_E4M3);

// Each format with each of its blocks, rules and layouts.
std::vector<Quantizing> every_quantizing();

// One for each kind of fused kernel.
std::vector<Quantizing> fused_quantizings();

// Those, and one that runs the producer's own kernel.
std::vector<Quantizing> quantizings_of_each_kernel();

// Its scales have the options' layout.
Case quantize_case(const Array& x, const Quantizing& how);

// Leaves only the first rows of each matrix in use, in every operand that has rows.
Case with_counts(Case batch, const std::vector<int64_t>& counts);

}  // namespace support
