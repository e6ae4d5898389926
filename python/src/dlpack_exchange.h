// DLPack's C exchange API, through which a tensor describes itself without a call into Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>

namespace halquant::python {

// The start of the standard's table of functions, in major version 1.
struct DLPackExchange {
  uint32_t major_version;
  uint32_t minor_version;
  const DLPackExchange* older;
  void* functions_that_transfer_ownership[3];
  // Returns 0, or sets a Python error. What `tensor` points to belongs to `object`.
  int (*describe)(void* object, nanobind::dlpack::dltensor* tensor);

  // Null if the type has no such table.
  static const DLPackExchange* of(nanobind::handle type) {
    constexpr const char* kCapsuleName = "dlpack_exchange_api";
    const nanobind::object capsule =
        nanobind::getattr(type, "__dlpack_c_exchange_api__", nanobind::none());
    if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return nullptr;
    const auto* table =
        static_cast<const DLPackExchange*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
    while (table != nullptr && table->major_version != 1) table = table->older;
    return table != nullptr && table->describe != nullptr ? table : nullptr;
  }
};

}  // namespace halquant::python
