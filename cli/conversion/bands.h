// Tensors move through memory a band at a time, so their size does not matter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cli/checkpoint/safetensors.h"
#include "cli/io/files.h"

namespace cli {

using Sizes = std::vector<uint64_t>;

constexpr uint64_t blocks_along(uint64_t size, uint64_t side) {
  return size / side + (size % side != 0 ? 1 : 0);
}

struct Block {
  uint64_t rows = 1;
  uint64_t columns = 1;
};

// A rectangle of a matrix.
struct Band {
  uint64_t row = 0;
  uint64_t column = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;

  uint64_t elements() const { return rows * columns; }

  // The blocks that it touches.
  Band in(Block block) const {
    const uint64_t top = row / block.rows;
    const uint64_t left = column / block.columns;
    return {top, left, blocks_along(row + rows, block.rows) - top,
            blocks_along(column + columns, block.columns) - left};
  }

  // Empty if they are apart.
  Band overlap(const Band& other) const;
};

inline constexpr uint64_t kUsualBandElements = 1 << 19;  // these fit a core's cache
inline constexpr uint64_t kMostBandElements = 1 << 22;

// Bands of whole blocks, in the order of the file. Large blocks may need more than `elements`.
std::vector<Band> bands_of(const Band& area, Block block = {},
                           uint64_t elements = kUsualBandElements);

// Row-major elements in a file.
struct Matrix {
  uint64_t offset = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t element_bytes = 1;

  // The leading dimensions make the rows. The tensor's elements are whole bytes.
  static Matrix of(const safetensors::Entry& tensor);
  static Matrix of_bytes(uint64_t offset, uint64_t bytes) { return {offset, 1, bytes, 1}; }

  Band whole() const { return {0, 0, rows, columns}; }
  uint64_t bytes_of(const Band& band) const { return band.elements() * element_bytes; }
  void read(const InputFile& file, const Band& band, std::span<std::byte> to) const;
  void write(OutputFile& file, const Band& band, std::span<const std::byte> from) const;
};

// Memory that is used again for each band, and grows to the largest.
class Scratch {
 public:
  // The contents are unspecified.
  template <typename T = std::byte>
  std::span<T> take(size_t count) {
    if (count * sizeof(T) > bytes_.size()) {
      bytes_ = std::vector<std::byte>();  // so that the old and the new never add up
      bytes_.resize(count * sizeof(T));
    }
    return {reinterpret_cast<T*>(bytes_.data()), count};
  }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace cli
