#include "cli/schemes/fp8_reader.h"

#include <halquant/halquant.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <unordered_set>

#include "cli/checkpoint/names.h"
#include "cli/checkpoint/tensor_kinds.h"
#include "cli/io/json.h"
#include "cli/io/text.h"
#include "cli/schemes/values.h"

namespace cli {
namespace {

using safetensors::Entry;
using Sizes = std::vector<uint64_t>;

bool holds_codes(const Entry& tensor) {
  return tensor.dtype == "F8_E4M3" || tensor.dtype == "F8_E5M2";
}

bool holds_exponents(const Entry& scales) {
  return scales.dtype == "F8_E8M0" || scales.dtype == "U8";
}

// Of transformers, or of compressed-tensors. Empty if the config names none.
Sizes declared_block(const Checkpoint& checkpoint) {
  for (const std::string_view config : checkpoint.configs()) {
    const std::string_view settings = json::find(config, "quantization_config");
    std::vector<std::string_view> values = {json::find(settings, "weight_block_size")};
    for (const json::Member& group : json::members(json::find(settings, "config_groups"))) {
      values.push_back(json::find(json::find(group.value, "weights"), "block_structure"));
    }
    for (const std::string_view value : values) {
      if (value.empty() || value == "null") continue;
      Sizes block = json::as_whole_numbers(value);
      if (block.size() == 2 && block[0] > 0 && block[1] > 0) return block;
      throw failure_at(checkpoint.path() / kConfigName,
                       "gives the block size " + quote(value) + ", not two positive numbers");
    }
  }
  return {};
}

const StoredTensor* find_scales(const Checkpoint& checkpoint, const std::string& name) {
  const std::string_view layer = parent_of(name);
  for (const std::string& candidate : {scales_name(name), name + "_scale", child_of(layer, "scale"),
                                       child_of(layer, "qscale_weight")}) {
    if (const StoredTensor* scales = checkpoint.find(candidate)) return scales;
  }
  return nullptr;
}

// Tools differ in the dimensions of size 1 that they add.
Sizes squeezed(Sizes shape) {
  std::erase(shape, 1);
  return shape;
}

std::optional<Scaling> fit(const Entry& codes, const StoredTensor& scales, const Sizes& declared) {
  const size_t rank = codes.shape.size();
  const uint64_t rows = std::max<uint64_t>(codes.shape[rank - 2], 1);
  const uint64_t columns = std::max<uint64_t>(codes.shape[rank - 1], 1);
  const Sizes& stored = scales.entry->shape;

  std::vector<Sizes> blocks = {declared.empty() ? Sizes{kBlockSide, kBlockSide} : declared};
  if (declared.empty() && stored.size() == rank && scales.entry->bytes > 0) {
    const Sizes implied = {rows / stored[rank - 2], columns / stored[rank - 1]};
    if (std::ranges::all_of(implied, std::has_single_bit<uint64_t>)) blocks.push_back(implied);
  }
  blocks.insert(blocks.end(), {{rows, columns}, {1, columns}});  // by matrix, and by row
  for (const Sizes& block : blocks) {
    Sizes grid = codes.shape;
    grid[rank - 2] = blocks_along(grid[rank - 2], block[0]);
    grid[rank - 1] = blocks_along(grid[rank - 1], block[1]);
    const bool fits = stored.size() == rank ? stored == grid : squeezed(stored) == squeezed(grid);
    if (fits) return Scaling{scales, std::min(block[0], rows), std::min(block[1], columns)};
  }
  if (squeezed(stored).empty()) return Scaling{scales, rows, columns, true};
  return std::nullopt;
}

Scaling scaling_of(const Checkpoint& checkpoint, const StoredTensor& codes, const Sizes& declared) {
  const Entry& entry = *codes.entry;
  const StoredTensor* scales = find_scales(checkpoint, entry.name);
  if (scales == nullptr || entry.shape.size() < 2) {
    throw codes.failure("is " + entry.dtype + ", but not a matrix with scales such as " +
                            quote(scales_name(entry.name)),
                        ExitCode::kNotConvertible);
  }
  if (float_dtype(*scales->entry) == kNoFloat && !holds_exponents(*scales->entry)) {
    throw scales->failure("holds scales of the unsupported dtype " + scales->entry->dtype,
                          ExitCode::kNotConvertible);
  }
  if (const std::optional<Scaling> scaling = fit(entry, *scales, declared)) return *scaling;
  throw scales->failure("has the shape " + shape_text(scales->entry->shape) +
                            ", which does not fit a weight of " + shape_text(entry.shape) +
                            " in blocks of " +
                            (declared.empty() ? "128x128" : shape_text(declared)),
                        ExitCode::kBadInput);
}

std::span<const float> powers_of_two(std::span<const std::byte> exponents, Scratch& scratch) {
  const std::span values = scratch.take<float>(exponents.size());
  std::ranges::transform(exponents, values.begin(), [](std::byte exponent) {
    const int biased = std::to_integer<int>(exponent);
    return biased == 255 ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, biased - 127);
  });
  return values;
}

// [rows, count, width] out of rows that are `row_stride` elements apart.
halquant::Tensor blocks_view(const void* first, hq_dtype dtype, uint64_t rows, uint64_t count,
                             uint64_t width, uint64_t row_stride) {
  halquant::Tensor view(
      first, dtype,
      {static_cast<int64_t>(rows), static_cast<int64_t>(count), static_cast<int64_t>(width)});
  view.strides[0] = static_cast<int64_t>(row_stride);
  return view;
}

}  // namespace

std::vector<Step> plan_dequantization(const Checkpoint& checkpoint) {
  const Sizes declared = declared_block(checkpoint);
  std::vector<Step> steps;
  std::unordered_set<const Entry*> dropped;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    Step& step = steps.emplace_back(Step{tensor});
    if (!holds_codes(*tensor.entry) || checkpoint.is_duplicate(tensor)) continue;
    if (tensor.shard->is_side_file && find_scales(checkpoint, tensor.entry->name) == nullptr)
      continue;
    step.action = Action::kDequantize;
    step.scaling = scaling_of(checkpoint, tensor, declared);
    dropped.insert(step.scaling.scales.entry);
    for (const char* leaf : {"input_scale", "activation_scale", "qscale_act"}) {
      const StoredTensor* of_input = checkpoint.find(child_of(parent_of(tensor.entry->name), leaf));
      if (of_input != nullptr) dropped.insert(of_input->entry);
    }
  }
  for (Step& step : steps) {
    const Entry& entry = *step.source.entry;
    if (step.action != Action::kCopy) continue;
    if (dropped.contains(&entry)) {
      step.action = Action::kDrop;
    } else if (is_quantized(entry) && !step.source.shard->is_side_file) {
      throw step.source.failure(
          "(" + entry.dtype + ") belongs to a quantization that is not supported",
          ExitCode::kNotConvertible);
    }
  }
  return steps;
}

void open_shards_of(const Step& step, OpenShards& shards) {
  shards.open(*step.source.shard);
  if (step.action == Action::kDequantize) shards.open(*step.scaling.scales.shard);
}

// For each row of the band, the scales of the blocks that it crosses.
std::span<const float> BandDequantizer::scales_by_row(const OpenShards& shards, const Step& step,
                                                      const Band& band) {
  const Scaling& scaling = step.scaling;
  const Sizes& shape = step.source.entry->shape;
  const uint64_t height = shape[shape.size() - 2];
  const auto grid_row = [&](uint64_t row) {
    if (scaling.one_for_all) return uint64_t{0};
    return row / height * blocks_along(height, scaling.block_rows) +
           row % height / scaling.block_rows;
  };
  const uint64_t first_column = band.column / scaling.block_columns;
  const Band needed{grid_row(band.row), first_column,
                    grid_row(band.row + band.rows - 1) - grid_row(band.row) + 1,
                    blocks_along(band.column + band.columns, scaling.block_columns) - first_column};

  const Entry& entry = *scaling.scales.entry;
  Matrix grid = Matrix::of(entry);
  grid.columns = blocks_along(shape.back(), scaling.block_columns);
  const std::span stored = stored_scales_.take(grid.bytes_of(needed));
  grid.read(shards[*scaling.scales.shard], needed, stored);
  const std::span wide = holds_exponents(entry) ? powers_of_two(stored, wide_scales_)
                                                : widen(stored, float_dtype(entry), wide_scales_);

  const std::span by_row = row_scales_.take<float>(band.rows * needed.columns);
  for (uint64_t row = 0; row < band.rows; row++) {
    const uint64_t from = (grid_row(band.row + row) - needed.row) * needed.columns;
    std::copy_n(&wide[from], needed.columns, &by_row[row * needed.columns]);
  }
  return by_row;
}

// Each block's part of a row goes to the library as a row of its own, so any block size will do.
std::span<const std::byte> BandDequantizer::read(const OpenShards& shards, const Step& step,
                                                 const Band& band, hq_dtype dtype) {
  const Entry& entry = *step.source.entry;
  const hq_dtype format = entry.dtype == "F8_E4M3" ? HQ_E4M3 : HQ_E5M2;
  const std::span codes = codes_.take(band.elements());
  Matrix::of(entry).read(shards[*step.source.shard], band, codes);
  const std::span scales = scales_by_row(shards, step, band);
  const uint64_t value_bytes = hq_dtype_bits(dtype) / 8;
  const std::span values = values_.take(band.elements() * value_bytes);

  halquant::Context context;
  context.threads = 1;
  const uint64_t side = step.scaling.block_columns;
  // At most three turns: the rest of a block, whole blocks, and the start of one.
  for (uint64_t column = 0, block = 0; column < band.columns;) {
    const uint64_t width = std::min(side - (band.column + column) % side, band.columns - column);
    const uint64_t count = width == side ? (band.columns - column) / side : 1;
    halquant::dequantize(
        context,
        {blocks_view(&codes[column], format, band.rows, count, width, band.columns),
         blocks_view(&scales[block], HQ_F32, band.rows, count, 1, scales.size() / band.rows)},
        blocks_view(&values[column * value_bytes], dtype, band.rows, count, width, band.columns));
    column += count * width;
    block += count;
  }
  return values;
}

}  // namespace cli
