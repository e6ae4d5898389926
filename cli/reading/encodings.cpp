// Pairs codes with their scales, as halquant, llm-compressor, ModelOpt, DeepSeek and OpenAI lay
// them out. Names, dtypes and shapes tell the format, so a single file needs no config.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <unordered_set>

#include "cli/checkpoint/names.h"
#include "cli/checkpoint/tensor_kinds.h"
#include "cli/io/json.h"
#include "cli/io/text.h"
#include "cli/reading/source.h"

namespace cli {
namespace {

using safetensors::Entry;
using Packing = Encoding::Packing;

constexpr Block kUsualFp8Block{128, 128};

bool is_fp8(const Entry& tensor) { return tensor.dtype == "F8_E4M3" || tensor.dtype == "F8_E5M2"; }

bool holds_exponents(const Entry& scales) {
  return scales.dtype == "F8_E8M0" || scales.dtype == "U8";
}

bool holds_codes(const Entry& tensor) {
  const std::string_view leaf = leaf_of(tensor.name);
  if (leaf.ends_with("_scale") || leaf.ends_with("_zero_point")) return false;
  return is_fp8(tensor) || is_in_blocks(tensor) || leaf == "weight_packed" ||
         (leaf == "weight" && (tensor.dtype == "I8" || tensor.dtype == "U8"));
}

Failure unsupported(const StoredTensor& tensor, const std::string& detail = "") {
  return tensor.failure("(" + tensor.entry->dtype +
                            ") belongs to a quantization that is not supported" +
                            (detail.empty() ? "" : ": " + detail),
                        ExitCode::kNotConvertible);
}

template <typename T>
std::vector<T> contents_of(const StoredTensor& tensor) {
  std::vector<T> values(tensor.entry->bytes / sizeof(T));
  InputFile(tensor.shard->path)
      .read(tensor.entry->offset, std::as_writable_bytes(std::span(values)));
  return values;
}

// Tools differ in the dimensions of size 1 that they add.
Sizes squeezed(Sizes shape) {
  std::erase(shape, 1);
  return shape;
}

bool covers(const Entry& scales, Sizes shape, Block block) {
  const size_t rank = shape.size();
  shape[rank - 2] = blocks_along(shape[rank - 2], block.rows);
  shape[rank - 1] = blocks_along(shape[rank - 1], block.columns);
  return scales.shape.size() == rank ? scales.shape == shape
                                     : squeezed(scales.shape) == squeezed(shape);
}

class Decoder {
 public:
  explicit Decoder(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
    for (const std::string_view config : checkpoint.configs())
      read_settings(json::find(config, "quantization_config"));
  }

  std::vector<Source> sources() {
    std::vector<Source> sources = plain_sources(checkpoint_);
    for (Source& source : sources) {
      if (holds_codes(*source.stored.entry) && !checkpoint_.is_duplicate(source.stored))
        decode(source);
    }
    for (Source& source : sources) {
      const Entry& entry = *source.stored.entry;
      if (source.encoding) continue;
      source.is_companion = companions_.contains(&entry) || is_of_kv_cache(entry);
      if (!source.is_companion && is_quantized(entry) && !source.stored.shard->is_side_file)
        throw unsupported(source.stored);
    }
    return sources;
  }

 private:
  void read_settings(std::string_view settings) {
    const auto failure = [&](const std::string& cause, ExitCode code) {
      return failure_at(checkpoint_.path() / kConfigName, cause, code);
    };
    if (!json::members(json::find(settings, "transform_config")).empty()) {
      throw failure("has a \"transform_config\": rotated weights are not supported",
                    ExitCode::kNotConvertible);
    }
    has_kv_scales_ |= json::find(settings, "kv_cache_scheme").starts_with('{');
    std::vector<std::string_view> blocks = {json::find(settings, "weight_block_size")};
    for (const json::Member& group : json::members(json::find(settings, "config_groups"))) {
      blocks.push_back(json::find(json::find(group.value, "weights"), "block_structure"));
    }
    for (const std::string_view text : blocks) {
      if (declared_ || text.empty() || text == "null") continue;
      const Sizes sides = json::as_whole_numbers(text);
      if (sides.size() != 2 || sides[0] == 0 || sides[1] == 0) {
        throw failure("gives the block size " + quote(text) + ", not two positive numbers",
                      ExitCode::kBadInput);
      }
      declared_ = {sides[0], sides[1]};
    }
  }

  bool is_of_kv_cache(const Entry& tensor) const {
    return has_kv_scales_ && matches_any(tensor.name, {"*.[qkv]_scale", "*.[qkv]_zero_point"});
  }

  const StoredTensor* sibling(const Source& codes, std::string_view leaf) const {
    return checkpoint_.find(child_of(parent_of(codes.stored_name()), leaf));
  }

  const StoredTensor* claim(const StoredTensor* companion) {
    if (companion != nullptr) companions_.insert(companion->entry);
    return companion;
  }

  const StoredTensor* find_scales(const Source& codes) const {
    const std::string& name = codes.stored_name();
    if (is_in_blocks(*codes.stored.entry)) {
      return checkpoint_.find(name.substr(0, name.size() - kBlocksEnding.size()) + "_scales");
    }
    if (!is_fp8(*codes.stored.entry)) return sibling(codes, "weight_scale");
    for (const char* ending : {"_scale_inv", "_scale", "_weight_scale"}) {
      if (const StoredTensor* scales = checkpoint_.find(name + ending)) return scales;
    }
    const StoredTensor* scales = sibling(codes, "scale");
    return scales != nullptr ? scales : sibling(codes, "qscale_weight");
  }

  void decode(Source& source) {
    const Entry& codes = *source.stored.entry;
    const StoredTensor* scales = claim(find_scales(source));
    if (scales == nullptr && source.stored.shard->is_side_file) return;
    if (scales == nullptr || codes.shape.size() < 2) {
      if (!is_fp8(codes)) throw unsupported(source.stored);
      throw source.stored.failure("is " + codes.dtype + ", but not a matrix with scales such as " +
                                      quote(codes.name + "_scale_inv"),
                                  ExitCode::kNotConvertible);
    }
    Encoding encoding{.scales = *scales};
    find_format(source, encoding);
    find_block(source.shape, encoding);
    if (encoding.format == HQ_NVFP4) read_global_scale(source, encoding);
    claim_the_rest(source);
    source.encoding = encoding;
  }

  // Also makes the source's shape that of its values.
  void find_format(Source& source, Encoding& encoding) {
    const Entry& codes = *source.stored.entry;
    const Entry& scales = *encoding.scales.entry;
    const bool has_float_scales = float_dtype(scales) != kNoFloat;
    Sizes& shape = source.shape;
    if (is_in_blocks(codes)) shape = {shape[0], shape[1], shape[2] * shape[3]};

    if (is_fp8(codes) && (has_float_scales || holds_exponents(scales))) {
      encoding.format = codes.dtype == "F8_E4M3" ? HQ_E4M3 : HQ_E5M2;
    } else if (codes.dtype == "I8" && has_float_scales) {
      encoding.format = HQ_INT8;
    } else if (codes.dtype == "I32" && has_float_scales) {
      const uint64_t words = shape.back();
      shape = declared_shape(source);
      encoding.format = HQ_INT4;
      if (shape.back() == 4 * words) encoding = {HQ_INT8, Packing::kExcess128, encoding.scales};
    } else if (codes.dtype == "U8" && has_float_scales && shape.size() == 2) {
      encoding = {HQ_INT4, Packing::kRowPairs, encoding.scales};
      shape[0] *= 2;
    } else if (codes.dtype == "U8" && (holds_exponents(scales) || scales.dtype == "F8_E4M3")) {
      encoding.format = holds_exponents(scales) ? HQ_MXFP4 : HQ_NVFP4;
      shape.back() *= 2;
    } else {
      throw encoding.scales.failure("holds scales of the unsupported dtype " + scales.dtype,
                                    ExitCode::kNotConvertible);
    }
  }

  // Only it tells how many codes an int32 holds.
  Sizes declared_shape(const Source& source) {
    const Sizes& words = source.stored.entry->shape;
    const StoredTensor* stored = claim(sibling(source, "weight_shape"));
    if (stored == nullptr || stored->entry->dtype != "I64" || stored->entry->bytes != 16) {
      throw source.stored.failure("has no \"weight_shape\" of two I64 beside it",
                                  ExitCode::kBadInput);
    }
    Sizes shape = contents_of<uint64_t>(*stored);
    if (words.size() != 2 || shape[0] != words[0] ||
        (shape[1] != 4 * words[1] && shape[1] != 8 * words[1])) {
      throw unsupported(source.stored, "its " + shape_text(words) + " words are not " +
                                           shape_text(shape) + " codes of 4 or 8 bits");
    }
    return shape;
  }

  void find_block(const Sizes& shape, Encoding& encoding) const {
    const Entry& scales = *encoding.scales.entry;
    const size_t rank = shape.size();
    const Block matrix{std::max<uint64_t>(shape[rank - 2], 1), std::max<uint64_t>(shape.back(), 1)};
    std::optional<Block> implied;
    if (scales.shape.size() == rank && scales.bytes > 0)
      implied = {matrix.rows / scales.shape[rank - 2], matrix.columns / scales.shape.back()};

    const hq::Format& format = *hq::find_format(encoding.format);
    std::vector<Block> blocks;
    if (format.has_byte_scales()) {
      blocks = {{1, static_cast<uint64_t>(format.default_block().columns)}};
    } else if (encoding.format == HQ_INT4) {
      const bool is_in_groups = implied && implied->columns > 0 && implied->columns % 32 == 0;
      blocks = {{1, is_in_groups ? implied->columns : matrix.columns}};
    } else {
      blocks = {declared_.value_or(kUsualFp8Block)};
      if (!declared_ && implied && std::has_single_bit(implied->rows) &&
          std::has_single_bit(implied->columns)) {
        blocks.push_back(*implied);
      }
      blocks.insert(blocks.end(), {matrix, {1, matrix.columns}});
    }
    const auto found =
        std::ranges::find_if(blocks, [&](Block block) { return covers(scales, shape, block); });
    const bool is_4_bit = has_4_bit_codes(encoding.format);
    encoding.one_for_all = found == blocks.end();
    if ((encoding.one_for_all && (is_4_bit || !squeezed(scales.shape).empty())) ||
        (is_4_bit && shape.back() % 2 != 0)) {
      throw encoding.scales.failure(
          "has the shape " + shape_text(scales.shape) + ", which does not fit a weight of " +
              shape_text(shape) + " in blocks of " +
              shape_text(std::array{blocks.front().rows, blocks.front().columns}),
          ExitCode::kBadInput);
    }
    const Block block = encoding.one_for_all ? matrix : *found;
    encoding.block = {std::min(block.rows, matrix.rows), std::min(block.columns, matrix.columns)};
  }

  // ModelOpt stores its reciprocal.
  void read_global_scale(const Source& source, Encoding& encoding) {
    const StoredTensor* divisor = sibling(source, "weight_global_scale");
    const StoredTensor* stored =
        claim(divisor != nullptr ? divisor : sibling(source, "weight_scale_2"));
    if (stored == nullptr || stored->entry->dtype != "F32" || stored->entry->bytes != 4) {
      throw source.stored.failure(
          R"(has no "weight_global_scale" or "weight_scale_2" of one F32 beside it)",
          ExitCode::kBadInput);
    }
    const float value = contents_of<float>(*stored).front();
    encoding.stored_global_scale = *stored;
    encoding.global_scale = divisor != nullptr ? value : 1 / value;
    if (!(encoding.global_scale > 0) || !std::isfinite(encoding.global_scale)) {
      throw stored->failure("is not positive and finite", ExitCode::kNotConvertible);
    }
  }

  void claim_the_rest(const Source& source) {
    for (const auto& [leaf, detail] :
         {std::pair("weight_g_idx", "its columns are reordered"),
          std::pair("pre_quant_scale", "its inputs are scaled, as by AWQ or SmoothQuant")}) {
      if (const StoredTensor* found = sibling(source, leaf)) throw unsupported(*found, detail);
    }
    // Older versions of llm-compressor store zeros for a symmetric scheme.
    if (const StoredTensor* zero_points = claim(sibling(source, "weight_zero_point"))) {
      const Entry& entry = *zero_points->entry;
      if (entry.dtype == "I32" || entry.bytes > source.stored.entry->bytes ||
          std::ranges::any_of(contents_of<uint8_t>(*zero_points), std::identity())) {
        throw unsupported(*zero_points, "it is asymmetric");
      }
    }
    for (const char* leaf : {"input_scale", "input_global_scale", "input_zero_point",
                             "activation_scale", "qscale_act", "k_scale", "v_scale"}) {
      claim(sibling(source, leaf));
    }
    claim(checkpoint_.find(source.stored_name() + "_input_scale"));
  }

  const Checkpoint& checkpoint_;
  std::optional<Block> declared_;  // by the config
  bool has_kv_scales_ = false;
  std::unordered_set<const Entry*> companions_;
};

}  // namespace

std::vector<Source> decoded_sources(const Checkpoint& checkpoint) {
  return Decoder(checkpoint).sources();
}

}  // namespace cli
