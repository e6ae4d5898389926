#include "call.h"

#include <algorithm>

namespace halquant::python {
namespace {

bool is_readable(const View& view, Layout layout) {
  const hq_tensor& tensor = view.tensor;
  if (tensor.dtype == kForeignDType) return true;  // The runtime refuses it unread.
  const uintptr_t element_bytes = hq_dtype_bits(tensor.dtype) / 8;
  if (!view.is_literal || reinterpret_cast<uintptr_t>(tensor.data) % element_bytes != 0) {
    return false;
  }
  const int32_t outermost = std::max(tensor.rank - static_cast<int32_t>(layout), 0);
  int64_t dense_stride = 1;
  for (int32_t dim = tensor.rank - 1; dim >= outermost; dim--) {
    if (tensor.sizes[dim] > 1 && tensor.strides[dim] != dense_stride) return false;
    dense_stride *= tensor.sizes[dim];
  }
  return true;
}

PyObject* exception_for(hq_status status) {
  switch (status) {
    case HQ_ERROR_DTYPE:
      return PyExc_TypeError;
    case HQ_ERROR_DEVICE:
      return PyExc_RuntimeError;
    case HQ_ERROR_SYSTEM:
      return PyExc_MemoryError;
    default:
      return PyExc_ValueError;
  }
}

}  // namespace

Call::Call(nb::handle first)
    : framework_(nb::hasattr(first, "__torch_function__") ? torch() : numpy()), first_(first) {}

View Call::view(const char* name, nb::handle object, hq_dtype bytes_as) {
  View result = framework_.view(name, object);
  if (result.tensor.dtype == kBytes) result.tensor.dtype = bytes_as;
  if (result.tensor.dtype == kForeignDType) {
    foreign_dtypes_.emplace_back(name, nb::str("{}").format(object.attr("dtype")).c_str());
  }
  if (!std::exchange(has_device_, true)) context_.device = result.tensor.device;
  return result;
}

Array Call::input(const char* name, nb::handle object, Layout layout, hq_dtype bytes_as) {
  const View given = view(name, object, bytes_as);
  if (is_readable(given, layout)) return {nb::borrow(object), given.tensor};
  const nb::object copy = framework_.contiguous_copy(object);
  return {copy, view(name, copy, bytes_as).tensor};
}

Array Call::input_in_either_order(const char* name, nb::handle object) {
  constexpr int64_t kFewestRows = 32;  // With fewer, most of a tile is empty.
  const View given = view(name, object, kForeignDType);
  const hq_tensor& tensor = given.tensor;
  const int32_t rows = tensor.rank - 2;
  const bool is_transposed = rows >= 0 && tensor.sizes[rows] >= kFewestRows &&
                             tensor.strides[rows] == 1 &&
                             std::abs(tensor.strides[rows + 1]) <= INT32_MAX;
  if (is_readable(given, is_transposed ? Layout::kAny : Layout::kRows))
    return {nb::borrow(object), tensor};
  return input(name, object);
}

Array Call::output(const char* name, nb::handle object, hq_dtype bytes_as) {
  const View given = view(name, object, bytes_as);
  if (!given.is_literal && given.tensor.dtype != kForeignDType) {
    throw std::invalid_argument(
        std::string(name) + " is a byte-swapped, packed or negated view; an output must not be");
  }
  framework_.check_writable(name, object);
  outputs_.push_back(object);
  return {nb::borrow(object), given.tensor};
}

Array Call::allocate(hq_tensor description) const {
  nb::object object = framework_.allocate(description, first_);
  return {std::move(object), description};
}

Array Call::allocate_workspace(hq_tensor description) const {
  nb::object object = framework_.allocate_workspace(description, first_);
  return {std::move(object), description};
}

Array Call::allocate(hq_dtype dtype, int32_t rank, const int64_t* sizes) const {
  hq_tensor description;
  check(hq_tensor_init(&description, nullptr, dtype, context_.device, rank, sizes));
  return allocate(description);
}

Array Call::allocate_like(const Array& model, hq_dtype dtype) const {
  return allocate(dtype, model.tensor.rank, model.tensor.sizes);
}

Array Call::allocate_like(const Array& model) const {
  // The runtime will refuse the model, and say what it must be, before it looks at any output.
  if (model.tensor.dtype == kForeignDType) return {};
  return allocate_like(model, model.tensor.dtype);
}

void Call::check(hq_status status) const {
  if (status == HQ_OK) return;
  std::string message = hq_last_error();
  // The runtime can only give the number of a dtype that it does not know.
  for (const auto& [name, dtype] : foreign_dtypes_) {
    for (const char* before : {" ", " options."}) {
      const std::string start = before + std::string(name) + " has dtype ";
      const std::string numbered = start + std::to_string(kForeignDType);
      if (const size_t at = message.find(numbered); at != std::string::npos) {
        message.replace(at, numbered.size(), start + dtype);
      }
    }
  }
  PyErr_SetString(exception_for(status), message.c_str());
  throw nb::python_error();
}

}  // namespace halquant::python
