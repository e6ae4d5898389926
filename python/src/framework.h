// What the bindings need from an array library. They ask for it through Python, so the extension
// links neither NumPy nor PyTorch, and is tied to no version of them.
#pragma once

#include <halquant/halquant.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "tables.h"

namespace halquant::python {

namespace nb = nanobind;

struct View {
  hq_tensor tensor{};
  bool is_literal = true;  // False if the memory is not the values: byte-swapped, say.
};

class Framework {
 public:
  virtual ~Framework() = default;

  // Throws a TypeError if `array` is not one of this framework's.
  virtual View view(const char* name, nb::handle array) const = 0;
  virtual nb::object contiguous_copy(nb::handle array) const = 0;

  // Allocates what `tensor` describes, on the device of `neighbour`, and sets its `data`.
  virtual nb::object allocate(hq_tensor& tensor, nb::handle neighbour) const = 0;

  // The same for a vector that Python never sees. The result only keeps it alive.
  virtual nb::object allocate_workspace(hq_tensor& tensor, nb::handle neighbour) const {
    return allocate(tensor, neighbour);
  }

  // Before and after the library writes into an array of the caller's.
  virtual void check_writable(const char* /*name*/, nb::handle /*array*/) const {}
  virtual void announce_write(nb::handle /*array*/) const {}

  // Fills in the stream or the threads for `context.device`.
  virtual void prepare(hq_context& context) const = 0;
};

// Each imports its library on first use.
const Framework& numpy();
const Framework& torch();

// Made under the GIL and never destroyed. A guarded static could deadlock, because an import lets
// other threads run; at worst two threads make one each.
template <typename T>
const T& instance() {
  static const T* made = nullptr;
  if (made == nullptr) made = new T;
  return *made;
}

[[noreturn]] inline void refuse_type(const char* name, nb::handle value, const char* wanted) {
  const nb::str message =
      nb::str("{} has type {}; it must be {}").format(name, nb::inst_name(value), wanted);
  throw nb::type_error(message.c_str());
}

// Copies a shape or strides, and returns the rank.
inline int32_t read_dimensions(const char* name, nb::handle tuple, int64_t* values) {
  const auto dimensions = nb::borrow<nb::tuple>(tuple);
  const size_t rank = dimensions.size();
  if (rank > HQ_MAX_RANK) {
    throw std::invalid_argument(name + (" has rank " + std::to_string(rank)) +
                                "; it must be at most " + std::to_string(HQ_MAX_RANK));
  }
  for (size_t dim = 0; dim < rank; dim++) values[dim] = nb::cast<int64_t>(dimensions[dim]);
  return static_cast<int32_t>(rank);
}

inline nb::object dimensions_tuple(const int64_t* values, int32_t rank, int64_t factor = 1) {
  nb::object tuple = nb::steal(PyTuple_New(rank));
  if (!tuple) throw nb::python_error();
  for (int32_t dim = 0; dim < rank; dim++) {
    PyTuple_SetItem(tuple.ptr(), dim, nb::int_(values[dim] * factor).release().ptr());
  }
  return tuple;
}

inline void* read_address(nb::handle integer) {
  void* address = PyLong_AsVoidPtr(integer.ptr());
  if (address == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return address;
}

}  // namespace halquant::python
