#include "cli/reading/band_reader.h"

#include <halquant/halquant.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/reading/values.h"

namespace cli {
namespace {

using halquant::Tensor;
using Packing = Encoding::Packing;

// Every group of a 4-bit or an MX format begins at a multiple of this, or of its half.
constexpr uint64_t kGroupColumns = 32;

halquant::Context one_thread() {
  halquant::Context context;
  context.threads = 1;  // the bands are what runs in parallel
  return context;
}

uint64_t bytes_of(hq_dtype dtype) { return hq_dtype_bits(dtype) / 8; }

Tensor matrix_view(const void* first, hq_dtype dtype, uint64_t rows, uint64_t columns) {
  return {first, dtype, {static_cast<int64_t>(rows), static_cast<int64_t>(columns)}};
}

// [rows, count, width] out of rows that are `row_stride` elements apart.
Tensor blocks_view(const void* first, hq_dtype dtype, uint64_t rows, uint64_t count, uint64_t width,
                   uint64_t row_stride) {
  Tensor view(
      first, dtype,
      {static_cast<int64_t>(rows), static_cast<int64_t>(count), static_cast<int64_t>(width)});
  view.strides[0] = static_cast<int64_t>(row_stride);
  return view;
}

std::span<const float> powers_of_two(std::span<const std::byte> exponents, Scratch& scratch) {
  const std::span values = scratch.take<float>(exponents.size());
  std::ranges::transform(exponents, values.begin(), [](std::byte exponent) {
    const int biased = std::to_integer<int>(exponent);
    return biased == 255 ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, biased - 127);
  });
  return values;
}

bool is_mxfp8(const Encoding& encoding) {
  return encoding.format == HQ_E4M3 && float_dtype(*encoding.scales.entry) == kNoFloat &&
         encoding.block.rows == 1 && encoding.block.columns == kGroupColumns &&
         !encoding.one_for_all;
}

}  // namespace

std::span<const std::byte> BandReader::read(const OpenShards& shards, const Tile& tile,
                                            hq_dtype decoded) {
  const Band from = tile.in_source();
  if (!tile.transposed) return read_stored(shards, *tile.source, from, decoded);

  constexpr uint64_t kRowsAtOnce = 64;  // they stay in the cache, and fill its lines when turned
  const uint64_t width = bytes_of(tile.source->encoding ? decoded : tile.source->dtype());
  const std::span result = transposed_.take(from.elements() * width);
  for (uint64_t row = 0; row < from.rows; row += kRowsAtOnce) {
    const Band some{from.row + row, from.column, std::min(kRowsAtOnce, from.rows - row),
                    from.columns};
    transpose(read_stored(shards, *tile.source, some, decoded), some.columns, width,
              result.subspan(row * width), from.rows);
  }
  return result;
}

std::span<const std::byte> BandReader::read_stored(const OpenShards& shards, const Source& source,
                                                   const Band& band, hq_dtype decoded) {
  if (source.encoding) {
    const Request request{shards, source, *source.encoding, decoded};
    const bool is_in_groups =
        has_4_bit_codes(source.encoding->format) || is_mxfp8(*source.encoding);
    return is_in_groups ? decode_groups(request, band) : decode_blocks(request, band);
  }
  // Other dtypes may have elements smaller than a byte.
  const safetensors::Entry& entry = *source.stored.entry;
  const Matrix matrix =
      source.dtype() == kNoFloat ? Matrix::of_bytes(entry.offset, entry.bytes) : Matrix::of(entry);
  const std::span values = stored_.take(matrix.bytes_of(band));
  matrix.read(shards[*source.stored.shard], band, values);
  return values;
}

// Each block's part of a row goes to the library as a row of its own, so any block size will do.
std::span<const std::byte> BandReader::decode_blocks(const Request& request, const Band& band) {
  const Encoding& encoding = request.encoding;
  const uint64_t side = encoding.block.columns;
  const std::span codes = codes_of(request, band);
  const std::span scales = scales_by_row(request, band, side);
  const uint64_t value_bytes = bytes_of(request.decoded);
  const std::span values = values_.take(band.elements() * value_bytes);
  // At most three iterations: the rest of a block, whole blocks, and the start of one.
  for (uint64_t column = 0, block = 0; column < band.columns;) {
    const uint64_t width = std::min(side - (band.column + column) % side, band.columns - column);
    const uint64_t count = width == side ? (band.columns - column) / side : 1;
    halquant::dequantize(
        one_thread(),
        {blocks_view(&codes[column], encoding.format, band.rows, count, width, band.columns),
         blocks_view(&scales[block], HQ_F32, band.rows, count, 1, scales.size() / band.rows)},
        blocks_view(&values[column * value_bytes], request.decoded, band.rows, count, width,
                    band.columns));
    column += count * width;
    block += count;
  }
  return values;
}

std::span<const std::byte> BandReader::decode_groups(const Request& request, const Band& band) {
  const Encoding& encoding = request.encoding;
  const Band groups = band.in({1, kGroupColumns});
  const uint64_t first = groups.column * kGroupColumns;
  const Band wider{band.row, first, band.rows,
                   std::min(groups.columns * kGroupColumns, request.source.columns() - first)};

  const hq::Format& format = *hq::find_format(is_mxfp8(encoding) ? HQ_MXFP8 : encoding.format);
  halquant::DequantizeOptions options(format.id);
  const Tensor global_scale(&encoding.global_scale, HQ_F32, {1});
  if (format.has_global_scale()) options.global_scale = &global_scale;
  Tensor scales;
  if (format.has_byte_scales()) {
    const Band blocks = wider.in(encoding.block);
    scales = matrix_view(stored_scales(request, blocks).data(), format.scales, blocks.rows,
                         blocks.columns);
  } else {
    options.block = {1, kGroupColumns};
    scales = matrix_view(scales_by_row(request, wider, kGroupColumns).data(), HQ_F32, groups.rows,
                         groups.columns);
  }
  const std::span codes = codes_of(request, wider);
  const uint64_t value_bytes = bytes_of(request.decoded);
  const std::span values = values_.take(wider.elements() * value_bytes);
  halquant::dequantize(
      one_thread(),
      {matrix_view(codes.data(), format.codes, wider.rows, codes.size() / wider.rows), scales},
      matrix_view(values.data(), request.decoded, wider.rows, wider.columns), options);

  for (uint64_t row = 0; wider.columns > band.columns && row < band.rows; row++) {
    std::memmove(&values[row * band.columns * value_bytes],
                 &values[(row * wider.columns + band.column - first) * value_bytes],
                 band.columns * value_bytes);
  }
  return values.first(band.elements() * value_bytes);
}

// As the library takes them.
std::span<const std::byte> BandReader::codes_of(const Request& request, const Band& band) {
  const Source& source = request.source;
  const Encoding& encoding = request.encoding;
  Block per_byte{1, has_4_bit_codes(encoding.format) ? 2U : 1U};
  if (encoding.packing == Packing::kRowPairs) per_byte = {2, 1};
  const Band bytes = band.in(per_byte);
  const Matrix matrix{source.stored.entry->offset, 0, source.columns() / per_byte.columns};
  const std::span stored = stored_.take(bytes.elements());
  matrix.read(request.shards[*source.stored.shard], bytes, stored);

  if (encoding.packing == Packing::kExcess128) {
    for (std::byte& code : stored) code ^= std::byte{0x80};
  }
  if (encoding.packing != Packing::kRowPairs) return stored;
  const uint64_t pairs = band.columns / 2;
  const std::span repacked = repacked_.take(band.rows * pairs);
  for (uint64_t row = 0; row < band.rows; row++) {
    const std::span from = stored.subspan(((band.row + row) / 2 - bytes.row) * band.columns);
    const uint64_t shift = (band.row + row) % 2 * 4;
    for (uint64_t pair = 0; pair < pairs; pair++) {
      const std::byte low = from[2 * pair] >> shift & std::byte{0x0F};
      repacked[row * pairs + pair] = (low | from[2 * pair + 1] >> shift << 4) ^ std::byte{0x88};
    }
  }
  return repacked;
}

std::span<const std::byte> BandReader::stored_scales(const Request& request, const Band& blocks) {
  const Encoding& encoding = request.encoding;
  Matrix grid = Matrix::of(*encoding.scales.entry);
  grid.columns = blocks_along(request.source.columns(), encoding.block.columns);
  const std::span stored = stored_scales_.take(grid.bytes_of(blocks));
  grid.read(request.shards[*encoding.scales.shard], blocks, stored);
  return stored;
}

// For each row of the band, a scale for each `width` columns that it touches.
std::span<const float> BandReader::scales_by_row(const Request& request, const Band& band,
                                                 uint64_t width) {
  const Encoding& encoding = request.encoding;
  const Sizes& shape = request.source.shape;
  const uint64_t height = shape[shape.size() - 2];
  const auto grid_row = [&](uint64_t row) {
    if (encoding.one_for_all) return uint64_t{0};
    return row / height * blocks_along(height, encoding.block.rows) +
           row % height / encoding.block.rows;
  };
  Band needed = band.in(encoding.block);
  needed.row = grid_row(band.row);
  needed.rows = grid_row(band.row + band.rows - 1) - needed.row + 1;
  const std::span stored = stored_scales(request, needed);
  const hq_dtype dtype = float_dtype(*encoding.scales.entry);
  const std::span wide =
      dtype == kNoFloat ? powers_of_two(stored, wide_scales_) : widen(stored, dtype, wide_scales_);

  const Band wanted = band.in({1, width});
  const std::span by_row = row_scales_.take<float>(wanted.elements());
  for (uint64_t column = 0; column < wanted.columns; column++) {
    const uint64_t from = (wanted.column + column) * width / encoding.block.columns - needed.column;
    for (uint64_t row = 0; row < band.rows; row++) {
      by_row[row * wanted.columns + column] =
          wide[(grid_row(band.row + row) - needed.row) * needed.columns + from];
    }
  }
  return by_row;
}

}  // namespace cli
