#include "tensor.h"

#include <cstddef>
#include <utility>

#include "status.h"

namespace hq {
namespace {

// Beyond any memory, and far enough from 2^63 for rounding up and for sums over the dimensions.
constexpr int64_t kMaxCount = int64_t{1} << 56;

bool product_fits(int64_t left, int64_t right, int64_t& product) {
  return !__builtin_mul_overflow(left, right, &product) && product <= kMaxCount &&
         product >= -kMaxCount;
}

void check_rank(const char* name, int32_t rank) {
  if (rank < 0 || rank > HQ_MAX_RANK) {
    fail(HQ_ERROR_VALUE, name, " has rank ", rank, "; it must be from 0 to ", HQ_MAX_RANK);
  }
}

void check_sizes(const char* name, std::span<const int64_t> sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size < 0) {
      fail(HQ_ERROR_VALUE, name, " has shape ", Shape(sizes), "; sizes must not be negative");
    }
    if (!product_fits(count, std::max<int64_t>(size, 1), count)) {
      fail(HQ_ERROR_VALUE, name, " has shape ", Shape(sizes),
           "; the product of its sizes overflows 2^56");
    }
  }
}

}  // namespace

void check_device(const char* name, hq_device device) {
  if (device.type < HQ_CPU || device.type > HQ_ASCEND) {
    fail(HQ_ERROR_VALUE, name, " has device type ", device.type,
         "; it must be HQ_CPU, HQ_CUDA or HQ_ASCEND");
  }
  if (device.index < 0 || (device.type == HQ_CPU && device.index != 0)) {
    fail(HQ_ERROR_VALUE, name, " has device index ", device.index, "; it must be 0",
         device.type == HQ_CPU ? " for the CPU" : " or more");
  }
}

ByteRange check_description(const char* name, const hq_tensor& tensor) {
  check_rank(name, tensor.rank);
  if (find_dtype(tensor.dtype) == nullptr) {
    fail(HQ_ERROR_DTYPE, name, " has dtype ", tensor.dtype, ", which is unknown");
  }
  check_device(name, tensor.device);
  check_sizes(name, std::span(tensor.sizes, tensor.rank));
  if (is_empty(tensor)) return {};

  ByteRange elements{0, 1};
  for (int dim = 0; dim < tensor.rank; dim++) {
    int64_t reach = 0;
    if (!product_fits(tensor.sizes[dim] - 1, tensor.strides[dim], reach)) {
      fail(HQ_ERROR_VALUE, name, " has stride ", tensor.strides[dim], " in dimension ", dim,
           "; its offsets overflow 2^56");
    }
    (reach < 0 ? elements.begin : elements.end) += reach;
  }
  return {elements.begin * element_bytes(tensor), elements.end * element_bytes(tensor)};
}

hq_tensor contiguous(hq_dtype dtype, hq_device device, const Shape& shape) {
  hq_tensor tensor{nullptr, dtype, shape.rank(), device, {}, {}};
  int64_t stride = 1;
  for (int dim = shape.rank() - 1; dim >= 0; dim--) {
    tensor.sizes[dim] = shape[dim];
    tensor.strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return tensor;
}

hq_tensor vector_in(const hq_tensor& memory, int64_t offset, int64_t size) {
  hq_tensor vector = contiguous(memory.dtype, memory.device, {size});
  vector.data = static_cast<std::byte*>(memory.data) + offset * element_bytes(memory);
  return vector;
}

hq_tensor transposed(hq_tensor tensor) {
  std::swap(tensor.sizes[tensor.rank - 1], tensor.sizes[tensor.rank - 2]);
  std::swap(tensor.strides[tensor.rank - 1], tensor.strides[tensor.rank - 2]);
  return tensor;
}

hq_tensor with_dense_rows(hq_tensor tensor) {
  if (tensor.rank > 0) tensor.strides[tensor.rank - 1] = 1;
  return tensor;
}

hq_tensor cut_rows(hq_tensor tensor, int64_t length) {
  const int last = tensor.rank++;
  tensor.sizes[last - 1] /= length;
  tensor.strides[last - 1] = length;
  tensor.sizes[last] = length;
  tensor.strides[last] = 1;
  return tensor;
}

hq_tensor group_rows(hq_tensor tensor, int64_t count) {
  const int last = tensor.rank++;
  tensor.sizes[last] = tensor.sizes[last - 1];
  tensor.strides[last] = tensor.strides[last - 1];
  tensor.sizes[last - 1] = count;
  tensor.strides[last - 1] = tensor.strides[last - 2];
  tensor.sizes[last - 2] /= count;
  tensor.strides[last - 2] = tensor.sizes[last - 2] > 1 ? tensor.strides[last - 2] * count : 0;
  return tensor;
}

hq_tensor spread_along(const hq_tensor& vector, int axis, const hq_tensor& like) {
  hq_tensor view = like;
  view.data = vector.data;
  view.dtype = vector.dtype;
  std::ranges::fill(view.strides, 0);
  if (vector.sizes[0] > 1) view.strides[axis] = vector.strides[0];
  return view;
}

std::span<const hq_dtype> f32_or_same_as(const hq_tensor& tensor) {
  static constexpr std::array<hq_dtype, 3> kAroundF32{HQ_F16, HQ_F32, HQ_BF16};
  if (tensor.dtype == HQ_F32) return kF32Only;
  return std::span(kAroundF32).subspan(tensor.dtype == HQ_F16 ? 0 : 1, 2);
}

std::ostream& operator<<(std::ostream& out, DTypeName name) {
  const char* found = hq_dtype_name(name.dtype);
  if (found == nullptr) found = hq_format_name(name.dtype);
  return found != nullptr ? out << found : out << name.dtype;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (int dim = 0; dim < shape.rank(); dim++) out << (dim > 0 ? ", " : "") << shape[dim];
  return out << ']';
}

}  // namespace hq

std::ostream& operator<<(std::ostream& out, hq_device device) {
  if (device.type == HQ_CPU) return out << "cpu";
  return out << (device.type == HQ_CUDA ? "cuda:" : "ascend:") << device.index;
}

std::ostream& operator<<(std::ostream& out, hq_block block) {
  if (block == hq::kWholeRow) return out << "a whole row";
  if (block == hq::kWholeTensor) return out << "the whole tensor";
  return out << block.rows << 'x' << block.columns;
}

const char* hq_format_name(hq_format format) {
  const hq::Format* found = hq::find_format(format);
  return found != nullptr ? found->name : nullptr;
}

const char* hq_dtype_name(hq_dtype dtype) {
  const hq::DTypeInfo* info = hq::find_dtype(dtype);
  return info != nullptr ? info->name : nullptr;
}

int32_t hq_dtype_bits(hq_dtype dtype) {
  const hq::DTypeInfo* info = hq::find_dtype(dtype);
  return info != nullptr ? info->element_bytes() * 8 : 0;
}

hq_status hq_tensor_init(hq_tensor* tensor, void* data, hq_dtype dtype, hq_device device,
                         int32_t rank, const int64_t* sizes) {
  return hq::guarded(__func__, [&] {
    hq::check_rank("tensor", rank);
    const std::span shape(rank > 0 ? &hq::require("sizes", sizes) : sizes, rank);
    hq::check_sizes("tensor", shape);
    hq_tensor result = hq::contiguous(dtype, device, hq::Shape(shape));
    result.data = data;
    hq::check_description("tensor", result);
    hq::require("tensor", tensor) = result;
  });
}

hq_status hq_tensor_bytes(const hq_tensor* tensor, size_t* bytes) {
  return hq::guarded(__func__, [&] {
    const hq::ByteRange range = hq::check_description("tensor", hq::require("tensor", tensor));
    hq::require("bytes", bytes) = static_cast<size_t>(range.end);
  });
}
