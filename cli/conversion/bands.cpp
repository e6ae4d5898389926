#include "cli/conversion/bands.h"

#include <algorithm>

namespace cli {
namespace {

constexpr uint64_t kUsualElements = 1 << 19;
constexpr uint64_t kMostBlocksAcross = 256;

// Whole rows are contiguous in the file, so they are split only if they are wider than `widest`.
std::vector<Band> cut(const Matrix& matrix, uint64_t row_multiple, uint64_t widest) {
  std::vector<Band> bands;
  if (matrix.columns == 0) return bands;
  const uint64_t columns = std::min(matrix.columns, widest);
  const uint64_t rows =
      std::max<uint64_t>(kUsualElements / columns / row_multiple, 1) * row_multiple;
  for (uint64_t row = 0; row < matrix.rows; row += rows) {
    for (uint64_t column = 0; column < matrix.columns; column += columns) {
      bands.push_back({row, column, std::min(rows, matrix.rows - row),
                       std::min(columns, matrix.columns - column)});
    }
  }
  return bands;
}

// Calls visit(offset in the file, part of `packed`) for each contiguous run of the band.
template <typename Byte, typename Visit>
void for_each_run(const Matrix& matrix, const Band& band, std::span<Byte> packed, Visit visit) {
  const uint64_t row_bytes = band.columns * matrix.element_bytes;
  const uint64_t rows_a_run = band.columns == matrix.columns ? band.rows : 1;
  for (uint64_t row = 0; row < band.rows; row += rows_a_run) {
    const uint64_t first = (band.row + row) * matrix.columns + band.column;
    visit(matrix.offset + first * matrix.element_bytes,
          packed.subspan(row * row_bytes, rows_a_run * row_bytes));
  }
}

}  // namespace

Matrix Matrix::of(const safetensors::Entry& tensor) {
  if (tensor.bytes == 0) return {};
  uint64_t elements = 1;
  for (const uint64_t size : tensor.shape) elements *= size;
  const uint64_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
  return {tensor.offset, elements / columns, columns, tensor.bytes / elements};
}

std::vector<Band> Matrix::bands() const { return cut(*this, 1, kUsualElements); }

std::vector<Band> Matrix::bands_of_blocks() const {
  return cut(*this, kBlockSide, kMostBlocksAcross * kBlockSide);
}

void Matrix::read(const InputFile& file, const Band& band, std::span<std::byte> to) const {
  for_each_run(*this, band, to, [&](uint64_t at, std::span<std::byte> run) { file.read(at, run); });
}

void Matrix::write(OutputFile& file, const Band& band, std::span<const std::byte> from) const {
  for_each_run(*this, band, from,
               [&](uint64_t at, std::span<const std::byte> run) { file.write(at, run); });
}

}  // namespace cli
