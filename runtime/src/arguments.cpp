#include "arguments.h"

#include <bit>
#include <cmath>

#include "cuda/device.h"
#include "overlap.h"

namespace hq {
namespace {

std::string one_of(std::span<const hq_dtype> dtypes) { return list_choices(dtypes, hq_dtype_name); }

bool is_contiguous(const hq_tensor& tensor) {
  const hq_tensor dense = contiguous(tensor.dtype, tensor.device, Shape(tensor));
  for (int dim = 0; dim < tensor.rank; dim++) {
    if (tensor.sizes[dim] > 1 && tensor.strides[dim] != dense.strides[dim]) return false;
  }
  return true;
}

}  // namespace

hq_context read_context(const hq_context* given, hq_device default_device) {
  hq_context defaults = HQ_CONTEXT_INIT;
  defaults.device = default_device;
  const hq_context context = read_sized("context", given, defaults, 72);
  check_device("context", context.device);
  if (context.threads < 0) {
    fail(HQ_ERROR_VALUE, "context.threads is ", context.threads, "; it must be 0 or more");
  }
  return context;
}

void check_dtype(const char* name, hq_dtype dtype, std::span<const hq_dtype> allowed) {
  if (std::ranges::find(allowed, dtype) != allowed.end()) return;
  fail(HQ_ERROR_DTYPE, name, " has dtype ", DTypeName{dtype}, "; it must be ", one_of(allowed));
}

void check_format(const char* name, hq_dtype format, std::span<const hq_dtype> allowed) {
  if (std::ranges::find(allowed, format) != allowed.end()) return;
  fail(HQ_ERROR_VALUE, name, " is ", DTypeName{format}, "; it must be ", one_of(allowed));
}

void check_rank(const char* name, const hq_tensor& tensor, int least, int most) {
  if (tensor.rank >= least && tensor.rank <= most) return;
  fail(HQ_ERROR_VALUE, name, " has rank ", tensor.rank, "; it must be ",
       least == most ? text(least) : text("from ", least, " to ", most));
}

void check_shape(const char* name, const hq_tensor& tensor, const Shape& expected) {
  if (Shape(tensor) != expected) {
    fail(HQ_ERROR_VALUE, name, " has shape ", Shape(tensor), "; it must be ", expected);
  }
}

void check_is_number(const char* name, const hq_tensor& tensor) {
  if (std::count(tensor.sizes, tensor.sizes + tensor.rank, 1) != tensor.rank) {
    fail(HQ_ERROR_VALUE, name, " has shape ", Shape(tensor), "; it must have one element");
  }
}

void check_finite(const char* name, float value) {
  if (!std::isfinite(value)) fail(HQ_ERROR_VALUE, name, " is ", value, "; it must be finite");
}

void check_finite_and_not_negative(const char* name, float value) {
  // By its bits, because a caller's flush-to-zero mode would hide a negative subnormal.
  const auto bits = std::bit_cast<uint32_t>(value);
  if (bits >= 0x7F800000 && bits != 0x80000000) {
    fail(HQ_ERROR_VALUE, name, " is ", value, "; it must be finite and not negative");
  }
}

void check_reserved(const char* name, int32_t value) {
  if (value != 0) fail(HQ_ERROR_UNSUPPORTED, name, " is ", value, "; in this version it must be 0");
}

bool read_flag(const char* name, int32_t value) {
  if (value != 0 && value != 1) fail(HQ_ERROR_VALUE, name, " is ", value, "; it must be 0 or 1");
  return value == 1;
}

const hq_tensor& read_description(const char* name, const hq_tensor* tensor,
                                  std::span<const hq_dtype> allowed) {
  check_dtype(name, require(name, tensor).dtype, allowed);
  check_description(name, *tensor);
  return *tensor;
}

const hq_tensor& Arguments::add(const char* name, const hq_tensor* given,
                                std::span<const hq_dtype> allowed, Layout layout, bool is_output) {
  const hq_tensor& tensor = require(name, given);
  check_dtype(name, tensor.dtype, allowed);
  const ByteRange range = check_description(name, tensor);
  entries_.at(count_++) = {name, &tensor, range, is_output};
  if (range.is_empty()) return tensor;

  if (tensor.data == nullptr) {
    fail(HQ_ERROR_VALUE, name, ".data is NULL, but its shape is ", Shape(tensor));
  }
  if ((reinterpret_cast<uintptr_t>(tensor.data) & (element_bytes(tensor) - 1)) != 0) {
    fail(HQ_ERROR_LAYOUT, name, ".data is ", tensor.data, "; it must be aligned to ",
         element_bytes(tensor), " bytes");
  }
  if (layout == Layout::kRowsOrColumns && !is_transposed(tensor)) layout = Layout::kRows;
  if (layout == Layout::kRows && size_from_end(tensor, 0) > 1 && stride_from_end(tensor, 0) != 1) {
    fail(HQ_ERROR_LAYOUT, name, " has stride ", stride_from_end(tensor, 0),
         " in its last dimension; it must be 1");
  }
  if (layout == Layout::kContiguous && !is_contiguous(tensor)) {
    fail(HQ_ERROR_LAYOUT, name, " has shape ", Shape(tensor), " and strides ",
         Shape(std::span(tensor.strides, tensor.rank)), "; it must be contiguous");
  }
  if (is_output && may_overlap_itself(tensor)) {
    fail(HQ_ERROR_LAYOUT, name, " has shape ", Shape(tensor), " and strides ",
         Shape(std::span(tensor.strides, tensor.rank)), "; an output must not overlap itself");
  }
  return tensor;
}

hq_tensor Arguments::workspace(const char* name, const hq_tensor* tensor, int64_t size) {
  if (tensor == nullptr && size == 0) return {};
  output(name, tensor, kF32Only, Layout::kRows);
  if (tensor->rank != 1 || tensor->sizes[0] < size) {
    fail(HQ_ERROR_VALUE, name, " has shape ", Shape(*tensor), "; it must be ", Shape{size},
         " or longer");
  }
  return *tensor;
}

hq_context Arguments::finish() const {
  const std::span entries(entries_.data(), count_);
  const hq_context context = read_context(given_context_, entries[0].tensor->device);
  for (const Entry& entry : entries) {
    const hq_device device = entry.tensor->device;
    if (device.type != context.device.type || device.index != context.device.index) {
      fail(HQ_ERROR_VALUE, entry.name, " is on device ", device, "; it must be on ", context.device,
           ", as ", given_context_ != nullptr ? "the context" : entries[0].name, " is");
    }
  }
  for (size_t n = 0; n < count_; n++) {
    const Entry& entry = entries[n];
    if (entry.range.is_empty()) continue;
    for (const Entry& earlier : entries.first(n)) {
      if ((entry.is_output || earlier.is_output) && !earlier.range.is_empty() &&
          may_overlap(*earlier.tensor, earlier.range, *entry.tensor, entry.range)) {
        fail(HQ_ERROR_VALUE, entry.name, " overlaps ", earlier.name,
             "; an output must not share memory with another argument");
      }
    }
    if (context.device.type == HQ_CUDA) {
      cuda::check_pointer(entry.name, entry.tensor->data, cuda::device(context.device.index));
    }
  }
  return context;
}

}  // namespace hq
