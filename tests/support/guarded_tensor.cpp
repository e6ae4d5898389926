#include "tests/support/guarded_tensor.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <halquant/halquant.hpp>
#include <sstream>
#include <vector>

#include "bench/harness/cuda.h"
#include "bench/harness/memory.h"
#include "tests/reference/codec.h"
#include "tests/reference/parallel.h"

namespace support {
namespace {

using reference::Codec;
using reference::element_bytes;

constexpr int64_t kMarginBytes = 1024;
constexpr int64_t kElementsShown = 4;

// Around an input 0xFF is a NaN, which spoils any maximum or sum that reads too far.
std::byte poison_for(Role role, Edge edge) {
  return std::byte(role == Role::kInput || edge == Edge::kEnd ? 0xFF : 0x5A);
}

int64_t row_count(const Array& array) {
  return array.count() == 0 ? 0 : array.batches() * array.rows();
}

Shape coordinates(int64_t index, Shape shape) {
  for (size_t dim = shape.size(); dim-- > 0;) {
    const int64_t size = shape[dim];
    shape[dim] = index % size;
    index /= size;
  }
  return shape;
}

// Elements in use that are neighbours in memory.
struct Run {
  int64_t index;
  int64_t length;
  int64_t offset;  // from element 0, in elements
};

std::vector<Run> runs_of(const Operand& operand) {
  const Array& values = operand.values;
  const Shape& shape = values.shape();
  const int64_t count = values.count();
  const int64_t dense = operand.strides == contiguous_strides(shape) ? count
                        : operand.strides.back() == 1                ? values.columns()
                                                                     : 1;
  std::vector<Run> runs;
  for (int64_t first = 0; first < count; first += dense) {
    int64_t offset = 0;
    for (int64_t rest = first, dim = std::ssize(shape); dim-- > 0; rest /= shape[dim]) {
      offset += rest % shape[dim] * operand.strides[dim];
    }
    if (!operand.in_use) {
      runs.push_back({first, dense, offset});
      continue;
    }
    for (int64_t i = 0; i < dense; i++) {
      if (!operand.uses(first + i)) continue;
      if (i == 0 || !operand.uses(first + i - 1)) runs.push_back({first + i, 0, offset + i});
      runs.back().length++;
    }
  }
  return runs;
}

std::string show(hq_dtype dtype, uint32_t bits) {
  std::ostringstream text;
  text.precision(9);
  text << "0x" << std::hex << std::uppercase << bits;
  if (dtype != HQ_INT32 && reference::numbers_per_element(dtype) == 1)
    text << " (" << Codec::of(dtype).decode(bits) << ")";
  return text.str();
}

void fill(hq_device device, std::byte* to, int64_t bytes, std::byte value) {
  if (device.type == HQ_CUDA) {
    static const harness::cuda::Entry<void*, std::byte, size_t> set{"cuMemsetD8_v2"};
    harness::cuda::synchronize(device);
    harness::cuda::call(set, to, value, bytes);
    harness::cuda::synchronize(device);
    return;
  }
  constexpr int64_t kPiece = int64_t{1} << 20;
  reference::parallel_for(reference::ceil_div(bytes, kPiece), kPiece / 16, [&](int64_t piece) {
    std::fill_n(to + piece * kPiece, std::min(kPiece, bytes - piece * kPiece), value);
  });
}

}  // namespace

hq_tensor tensor_of(const Operand& operand, hq_device device) {
  hq_tensor tensor{};
  tensor.dtype = operand.values.dtype();
  tensor.rank = static_cast<int32_t>(operand.strides.size());
  tensor.device = device;
  // A caller may leave anything past the rank.
  std::ranges::fill(tensor.sizes, -77);
  std::ranges::fill(tensor.strides, -99);
  std::ranges::copy(operand.values.shape(), tensor.sizes);
  std::ranges::copy(operand.strides, tensor.strides);
  return tensor;
}

GuardedTensor::Window GuardedTensor::window_for(const Operand& operand, Edge edge) {
  int64_t lowest = 0;
  int64_t end = operand.values.count() > 0 ? 1 : 0;  // a GPU must know the address of element 0
  if (operand.in_use) {
    for (const Run& run : runs_of(operand)) {
      lowest = std::min(lowest, run.offset);
      end = std::max(end, run.offset + run.length);
    }
  } else if (end > 0) {
    for (size_t dim = 0; dim < operand.strides.size(); dim++) {
      const int64_t reach = (operand.values.shape()[dim] - 1) * operand.strides[dim];
      (reach < 0 ? lowest : end) += reach;
    }
  }
  const int64_t width = element_bytes(operand.values.dtype());
  const int64_t before = edge == Edge::kStart ? operand.slack * width : kMarginBytes;
  return {(end - lowest + operand.slack) * width + kMarginBytes, before - lowest * width};
}

GuardedTensor::GuardedTensor(hq_device device, const Operand& operand, Edge edge)
    : operand_(operand),
      edge_(edge),
      poison_(poison_for(operand.role, edge)),
      window_(window_for(operand, edge)),
      arena_(device, window_.bytes),
      window_begin_(edge == Edge::kStart ? arena_.begin() : arena_.end() - window_.bytes),
      tensor_(tensor_of(operand, device)) {
  if (device.type != HQ_CPU) staging_.emplace(halquant::kCpu, window_.bytes);
  tensor_.data = window_begin_ + window_.origin;
}

bool GuardedTensor::fits(const Operand& operand) const {
  return operand.name == operand_.name && operand.role == operand_.role &&
         operand.values.dtype() == operand_.values.dtype() &&
         operand.values.shape() == operand_.values.shape() && operand.strides == operand_.strides &&
         operand.slack == operand_.slack && window_for(operand, edge_) == window_;
}

int64_t GuardedTensor::row_offset(int64_t row) const {
  int64_t elements = 0;
  for (int32_t dim = tensor_.rank - 2; dim >= 0; dim--) {
    elements += row % tensor_.sizes[dim] * tensor_.strides[dim];
    row /= tensor_.sizes[dim];
  }
  return window_.origin + elements * element_bytes(tensor_.dtype);
}

int64_t GuardedTensor::column_step() const {
  return (tensor_.rank == 0 ? 1 : operand_.strides.back()) * element_bytes(tensor_.dtype);
}

std::byte* GuardedTensor::host_window() const {
  return staging_ ? staging_->begin() : window_begin_;
}

const std::byte* GuardedTensor::fetch() const {
  if (staging_) {
    harness::download(tensor_.device, {host_window(), host_window() + window_.bytes},
                      window_begin_);
  }
  return host_window();
}

const Array* GuardedTensor::initial_values() const {
  if (operand_.role == Role::kInput) return &operand_.values;
  return operand_.before ? &*operand_.before : nullptr;
}

void GuardedTensor::load(const Operand& operand) {
  const bool is_same =
      operand.values.data() == operand_.values.data() && !operand.in_use && !operand_.in_use;
  if (operand.role == Role::kInput && loaded_ && is_same) return;
  operand_ = operand;
  loaded_ = true;

  const Array* values = initial_values();
  if (values == nullptr) return fill(tensor_.device, window_begin_, window_.bytes, poison_);

  std::byte* window = host_window();
  fill(halquant::kCpu, window, window_.bytes, poison_);
  const int64_t width = element_bytes(values->dtype());
  for (const Run& run : runs_of(operand_)) {
    std::memcpy(window + window_.origin + run.offset * width, values->data() + run.index * width,
                run.length * width);
  }
  if (staging_) harness::upload(tensor_.device, window_begin_, {window, window + window_.bytes});
}

std::string GuardedTensor::wrong_elements(const std::byte* window, const Array& values,
                                          bool any_nan) const {
  const hq_dtype dtype = values.dtype();
  const int64_t width = element_bytes(dtype);
  const int64_t step = column_step();
  const int64_t columns = values.columns();
  const Codec* codec = any_nan ? &Codec::of(dtype) : nullptr;
  const auto is_free_nan = [&](uint32_t bits) {
    return codec != nullptr && std::isnan(codec->decode(bits));
  };
  const auto visit_wrong = [&](int64_t row, const auto& visit) {
    const std::byte* found = window + row_offset(row);
    const std::byte* expected = values.data() + row * columns * width;
    if (!operand_.in_use && step == width && std::memcmp(found, expected, columns * width) == 0)
      return;
    for (int64_t column = 0; column < columns; column++) {
      if (!operand_.uses(row * columns + column)) continue;
      const uint32_t got = reference::load_bits(found + column * step, width);
      const uint32_t want = values.bits(row * columns + column);
      if (got != want && !(is_free_nan(want) && is_free_nan(got))) {
        visit(row * columns + column, got);
      }
    }
  };

  std::atomic<int64_t> wrong = 0;
  reference::parallel_for(row_count(values), columns / 16 + 1, [&](int64_t row) {
    visit_wrong(row, [&](int64_t, uint32_t) { wrong++; });
  });
  if (wrong == 0) return "";

  std::ostringstream text;
  text << "\n" << operand_.name << ": " << wrong << " of " << values.count() << " elements differ";
  int64_t shown = 0;
  for (int64_t row = 0; shown < std::min<int64_t>(wrong, kElementsShown); row++) {
    visit_wrong(row, [&](int64_t index, uint32_t got) {
      if (shown++ >= kElementsShown) return;
      text << "\n  " << to_string(coordinates(index, values.shape())) << " is " << show(dtype, got)
           << ", expected " << show(dtype, values.bits(index));
    });
  }
  return text.str();
}

std::string GuardedTensor::stray_writes(const std::byte* window) const {
  const int64_t width = element_bytes(operand_.values.dtype());
  std::vector<Run> runs = runs_of(operand_);
  std::ranges::sort(runs, {}, &Run::offset);
  runs.push_back({0, 0, (window_.bytes - window_.origin) / width});

  int64_t offset = 0;
  for (const Run& run : runs) {
    const int64_t start = window_.origin + run.offset * width;
    for (; offset < start; offset++) {
      if (window[offset] == poison_) continue;
      return "\n" + operand_.name + ": byte " + std::to_string(offset - window_.origin) +
             " from `data` belongs to no element in use, but was written";
    }
    offset = start + run.length * width;
  }
  return "";
}

std::string GuardedTensor::mismatches() const {
  const std::byte* window = fetch();
  if (operand_.role == Role::kScratch) return stray_writes(window);
  return wrong_elements(window, operand_.values, operand_.role == Role::kOutputAnyNan) +
         stray_writes(window);
}

bool GuardedTensor::is_as_loaded() const {
  const std::byte* window = fetch();
  if (const Array* values = initial_values())
    return wrong_elements(window, *values, false).empty() && stray_writes(window).empty();
  return std::count(window, window + window_.bytes, poison_) == window_.bytes;
}

}  // namespace support
