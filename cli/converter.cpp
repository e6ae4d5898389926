#include "cli/converter.h"

#include <algorithm>
#include <string>

#include "cli/plan.h"
#include "cli/text.h"
#include "cli/values.h"

namespace cli {
namespace {

using safetensors::Entry;

// A rectangle of a row-major matrix.
struct Band {
  uint64_t row;
  uint64_t column;
  uint64_t rows;
  uint64_t columns;

  Band in_blocks() const {
    return {row / kBlockSide, column / kBlockSide, blocks_along(rows), blocks_along(columns)};
  }
};

// Calls visit(position in the matrix's bytes, part of `packed`) for each run of the band that is
// contiguous in the file. Gives the bytes of `packed` that the band takes.
template <typename Byte, typename Visit>
std::span<Byte> for_each_run(const Entry& matrix, const Band& band, std::span<Byte> packed,
                             Visit visit) {
  const uint64_t width = matrix.shape[1];
  const uint64_t element_bytes = matrix.bytes / (matrix.shape[0] * width);
  const uint64_t row_bytes = band.columns * element_bytes;
  const uint64_t rows_a_run = band.columns == width ? band.rows : 1;
  for (uint64_t row = 0; row < band.rows; row += rows_a_run) {
    visit(((band.row + row) * width + band.column) * element_bytes,
          packed.subspan(row * row_bytes, rows_a_run * row_bytes));
  }
  return packed.first(band.rows * row_bytes);
}

void write_band(OutputFile& file, const Entry& matrix, const Band& band,
                std::span<const std::byte> packed) {
  for_each_run(matrix, band, packed, [&](uint64_t position, std::span<const std::byte> run) {
    file.write(matrix.offset + position, run);
  });
}

// "[3, 17]"
std::string coordinates(const Entry& tensor, uint64_t index) {
  std::string text = "]";
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    text.insert(0, std::to_string(index % tensor.shape[axis]));
    if (axis > 0) text.insert(0, ", ");
    index /= tensor.shape[axis];
  }
  return '[' + text;
}

}  // namespace

Converter::Converter(const InputFile& input, OutputFile& output, hq_device device)
    : input_(input), output_(output), quantizer_(device) {}

void Converter::copy(const Entry& source, const Entry& destination) {
  const std::span<std::byte> buffer = quantizer_.input();
  for (uint64_t done = 0; done < source.bytes; done += buffer.size()) {
    const std::span part = buffer.first(std::min<uint64_t>(buffer.size(), source.bytes - done));
    read(source, done, part);
    output_.write(destination.offset + done, part);
  }
}

double Converter::quantize(const Entry& source, const Entry& codes, const Entry& scales) {
  const hq_dtype dtype = float_weight_dtype(source);
  const uint64_t rows = source.shape[0];
  const uint64_t columns = source.shape[1];
  // Whole rows, unless one row of blocks is already too much.
  const uint64_t blocks_across = std::min(blocks_along(columns), BandQuantizer::kMaxBlocks);
  const uint64_t band_columns = blocks_across * kBlockSide;
  const uint64_t band_rows = BandQuantizer::kMaxBlocks / blocks_across * kBlockSide;

  RelativeError error;
  for (uint64_t row = 0; row < rows; row += band_rows) {
    for (uint64_t column = 0; column < columns; column += band_columns) {
      const Band band{row, column, std::min(band_rows, rows - row),
                      std::min(band_columns, columns - column)};
      const std::span values = for_each_run(
          source, band, quantizer_.input(),
          [&](uint64_t position, std::span<std::byte> run) { read(source, position, run); });
      const BandQuantizer::Result result = quantizer_.quantize(dtype, band.rows, band.columns);
      write_band(output_, codes, band, result.codes);
      write_band(output_, scales, band.in_blocks(), result.scales);
      error.add(values, dtype, result.restored);
    }
  }
  return error.rms();
}

void Converter::read(const Entry& source, uint64_t position, std::span<std::byte> to) const {
  input_.read(source.offset + position, to);
  const hq_dtype dtype = float_weight_dtype(source);
  if (dtype == kNoFloatWeight) return;
  if (const std::optional<size_t> index = find_non_finite(to, dtype)) {
    const uint64_t element = position / (hq_dtype_bits(dtype) / 8) + *index;
    throw input_.failure("tensor " + quote(source.name) + " holds a NaN or an infinity at " +
                             coordinates(source, element),
                         ExitCode::kNotConvertible);
  }
}

}  // namespace cli
