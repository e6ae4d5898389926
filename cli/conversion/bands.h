// Tensors move through memory a band at a time, so their size does not matter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cli/checkpoint/safetensors.h"
#include "cli/io/files.h"

namespace cli {

inline constexpr uint64_t kBlockSide = 128;

constexpr uint64_t blocks_along(uint64_t size, uint64_t side = kBlockSide) {
  return size / side + (size % side != 0 ? 1 : 0);
}

// A rectangle of a matrix.
struct Band {
  uint64_t row;
  uint64_t column;
  uint64_t rows;
  uint64_t columns;

  uint64_t elements() const { return rows * columns; }
  Band in_blocks() const {
    return {row / kBlockSide, column / kBlockSide, blocks_along(rows), blocks_along(columns)};
  }
};

// Row-major elements in a file.
struct Matrix {
  uint64_t offset = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t element_bytes = 1;

  // The leading dimensions make the rows. The tensor's elements are whole bytes.
  static Matrix of(const safetensors::Entry& tensor);
  static Matrix of_bytes(uint64_t offset, uint64_t bytes) { return {offset, 1, bytes, 1}; }

  // Bands that fit a core's cache, in the order of the file.
  std::vector<Band> bands() const;
  // The same of whole blocks, which makes them larger if the matrix is wide.
  std::vector<Band> bands_of_blocks() const;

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
