// The instructions that only move bits.
#include <algorithm>
#include <cstring>
#include <utility>

#include "core.h"

namespace pto::model {
namespace {

int check_transfer(const View& tile, const Tensor& tensor) {
  require(tile.rows == tensor.rows && tile.columns == tensor.columns,
          "a tile and its tensor differ in shape");
  const int64_t gap = (tensor.stride - tensor.columns) * size_of(tile.type);
  require(std::in_range<uint32_t>(gap), "the gap between rows is not an unsigned 32-bit number");
  return size_of(tile.type);
}

}  // namespace

// The rest of a row's last block is zeroed. What lies beyond is left as it was.
void load(const View& tile, const Tensor& tensor) {
  issue(Pipe::kLoad);
  const int size = check_transfer(tile, tensor);
  const int bytes = tile.columns * size;
  std::byte* to = write(tile);
  for (int row = 0; row < tile.rows; row++, to += tile.pitch * size) {
    std::memcpy(to, static_cast<std::byte*>(tensor.first) + row * tensor.stride * size, bytes);
    std::memset(to + bytes, 0, -bytes & (kBlockBytes - 1));
  }
}

void store(const Tensor& tensor, const View& tile) {
  issue(Pipe::kStore);
  const int size = check_transfer(tile, tensor);
  const int bytes = tile.columns * size;
  const std::byte* from = read(tile);
  for (int row = 0; row < tile.rows; row++, from += tile.pitch * size) {
    std::memcpy(static_cast<std::byte*>(tensor.first) + row * tensor.stride * size, from, bytes);
  }
}

void set_value(const View& tile, int lane, uint32_t bits) {
  issue(Pipe::kScalar);
  require(lane >= 0 && lane < tile.columns, "a lane lies outside its tile");
  with_bits(tile, [&]<typename T>(T /*type*/) { out<T>(tile)[lane] = bits; });
}

void fill(const View& result, uint32_t bits) {
  const int count = start_lanes(result);
  with_bits(result, [&]<typename T>(T /*type*/) { std::fill_n(out<T>(result), count, T(bits)); });
}

void move(const View& result, const View& source) {
  const int count = start_lanes(result, source);
  const std::byte* from = read(source);
  std::memcpy(write(result), from, count * size_of(source.type));
}

void expand_rows(const View& result, const View& column) {
  issue(Pipe::kVector);
  require(column.columns == result.rows, "a column and its tile differ in height");
  require(result.columns * size_of(result.type) == kBlockBytes && column.columns == column.pitch,
          "this expansion would take the scalar unit");
  with_bits(result, [&]<typename T>(T /*type*/) {
    const T* from = in<T>(column);
    T* to = out<T>(result);
    for (int row = 0; row < result.rows; row++) {
      std::fill_n(to + row * result.pitch, result.columns, from[row]);
    }
  });
}

void expand_columns(const View& result, const View& row) {
  issue(Pipe::kVector);
  require(row.rows == 1 && row.columns == result.columns, "a row and its tile differ in width");
  with_bits(result, [&]<typename T>(T /*type*/) {
    const T* from = in<T>(row);
    T* to = out<T>(result);
    for (int n = 0; n < result.rows; n++) std::copy_n(from, row.columns, to + n * result.pitch);
  });
}

void pick(const View& result, const View& source, int stride, int phase) {
  const int count = start_lanes(result);
  require(count == result.pitch && source.rows == 1 && source.columns == count * stride,
          "the picked lanes do not fill their tile");
  with_bits(result, [&]<typename T>(T /*type*/) {
    const T* from = in<T>(source);
    T* to = out<T>(result);
    for (int n = 0; n < count; n++) to[n] = from[n * stride + phase];
  });
}

void transpose(const View& result, const View& source, const View& scratch) {
  issue(Pipe::kVector);
  require(result.rows == source.columns && result.columns == source.rows,
          "a transpose has the wrong shape");
  const auto as = [&]<typename T>(T /*type*/) {
    const T* from = in<T>(source);
    spoil(scratch, source.columns * result.pitch * int{sizeof(T)});
    T* __restrict to = out<T>(result);
    for (int n = 0; n < source.columns; n++, to += result.pitch) {
      for (int row = 0; row < source.rows; row++) to[row] = from[row * source.pitch + n];
    }
  };
  size_of(source.type) == 1 ? as(uint8_t{}) : with_bits(source, as);
}

}  // namespace pto::model
