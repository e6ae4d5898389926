#include "cli/conversion/bands.h"

#include <algorithm>

namespace cli {
namespace {

// Calls visit(offset in the file, part of `packed`) for each contiguous run of the band.
template <typename Byte, typename Visit>
void for_each_run(const Matrix& matrix, const Band& band, std::span<Byte> packed, Visit visit) {
  const uint64_t row_bytes = band.columns * matrix.element_bytes;
  const uint64_t rows_per_run = band.columns == matrix.columns ? band.rows : 1;
  for (uint64_t row = 0; row < band.rows; row += rows_per_run) {
    const uint64_t first = (band.row + row) * matrix.columns + band.column;
    visit(matrix.offset + first * matrix.element_bytes,
          packed.subspan(row * row_bytes, rows_per_run * row_bytes));
  }
}

}  // namespace

Band Band::overlap(const Band& other) const {
  const uint64_t top = std::max(row, other.row);
  const uint64_t left = std::max(column, other.column);
  const uint64_t bottom = std::min(row + rows, other.row + other.rows);
  const uint64_t right = std::min(column + columns, other.column + other.columns);
  return top < bottom && left < right ? Band{top, left, bottom - top, right - left} : Band{};
}

std::vector<Band> bands_of(const Band& area, Block block, uint64_t elements) {
  std::vector<Band> bands;
  if (area.columns == 0) return bands;
  const auto whole = [](uint64_t size, uint64_t side) {
    return std::max(size / side * side, side);
  };
  // Whole rows are contiguous in the file, so only very wide ones are split.
  const uint64_t widest = whole(std::min(elements, kMostBandElements / block.rows), block.columns);
  const uint64_t columns = std::min(area.columns, widest);
  const uint64_t rows = whole(elements / columns, block.rows);
  for (uint64_t row = 0; row < area.rows; row += rows) {
    for (uint64_t column = 0; column < area.columns; column += columns) {
      bands.push_back({area.row + row, area.column + column, std::min(rows, area.rows - row),
                       std::min(columns, area.columns - column)});
    }
  }
  return bands;
}

Matrix Matrix::of(const safetensors::Entry& tensor) {
  if (tensor.bytes == 0) return {};
  uint64_t elements = 1;
  for (const uint64_t size : tensor.shape) elements *= size;
  const uint64_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
  return {tensor.offset, elements / columns, columns, tensor.bytes / elements};
}

void Matrix::read(const InputFile& file, const Band& band, std::span<std::byte> to) const {
  for_each_run(*this, band, to, [&](uint64_t at, std::span<std::byte> run) { file.read(at, run); });
}

void Matrix::write(OutputFile& file, const Band& band, std::span<const std::byte> from) const {
  for_each_run(*this, band, from,
               [&](uint64_t at, std::span<const std::byte> run) { file.write(at, run); });
}

}  // namespace cli
