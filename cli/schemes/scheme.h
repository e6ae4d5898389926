// A way to store a quantized model: its arithmetic, the tensors of a layer, and its config.
#pragma once

#include <halquant/halquant.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/checkpoint/safetensors.h"
#include "cli/conversion/bands.h"
#include "cli/schemes/skip_lists.h"

namespace cli {

// Without a scheme named, these are tried in turn.
inline constexpr const char* kUsualScheme = "fp8-block";
inline constexpr const char* kSchemeForAnyShape = "fp8-row";

struct SchemeOptions {
  uint64_t group_size = 0;  // 0 for the scheme's own choice
  bool pow2_scales = false;
  bool convert_ragged = false;
};

// What a weight becomes.
struct LayerTensors {
  safetensors::Entry codes;
  safetensors::Entry scales;
  std::optional<safetensors::Entry> global_scale = {};
  std::optional<safetensors::Entry> shape = {};  // the weight's sizes, as I64
};

// What becomes of experts that are stacked in one tensor.
enum class Stacking {
  kSplit,      // a layer for each projection of each expert
  kAsStored,   // one tensor, in the same order
  kByOutputs,  // one tensor, [experts, out, in]
};

class Scheme {
 public:
  virtual ~Scheme() = default;

  virtual halquant::QuantizeOptions arithmetic() const = 0;
  virtual LayerTensors tensors_of(const std::string& weight, const Sizes& shape,
                                  hq_dtype dtype) const = 0;
  virtual std::string quantization_config(const SkipLists& lists) const = 0;

  // The ways of loading it that the table of families has verdicts for.
  virtual std::vector<std::string> loaders() const = 0;

  // What the sides of a converted matrix must be multiples of.
  virtual Block grain() const;

  // It is told the widths of the layers that it will convert.
  virtual void fit_to(std::span<const uint64_t> /*widths*/) {}

  virtual Stacking stacking() const { return Stacking::kSplit; }
  virtual bool converts_only_experts() const { return false; }
  virtual bool has_block_options() const { return false; }  // pow2_scales and convert_ragged

  // The values that share a scale, in a matrix of this width.
  Block block(uint64_t width) const;

  // 0 if it has no groups inside a row.
  uint64_t group_size() const;

  bool has_global_scale() const;
};

// With the format's default block and rule.
halquant::QuantizeOptions defaults_of(hq_format format);

std::vector<std::string> scheme_names();

// `form` is that in which the family's loaders read stacked experts; empty if there is none.
// Fails on an unknown name, and on an option that means nothing for the scheme.
std::unique_ptr<Scheme> make_scheme(const std::string& name, const SchemeOptions& options,
                                    const std::string& form = "");

}  // namespace cli
