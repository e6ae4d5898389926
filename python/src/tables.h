// The runtime's dtypes and formats, by the names that Python has for them.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "runtime/src/formats.h"

namespace halquant::python {

// Stands for every dtype that the C ABI has no name for.
inline constexpr hq_dtype kForeignDType = 0;

// What a uint8 array is read as, until a format says what it holds.
inline constexpr hq_dtype kBytes = HQ_HIF8;

constexpr const char* numpy_name(const hq::DTypeInfo& dtype) {
  return dtype.numbers_per_element() > 1 ? "uint8" : dtype.torch_name;
}

// Whether either suits an argument is for the runtime to say.
hq_dtype dtype_named(std::string_view name);
const hq::Format& format_named(std::string_view name);

// Null unless exactly one format has such arrays.
const hq::Format* format_of(hq_dtype codes, hq_dtype scales);

void bind_tables(nanobind::module_& module);

}  // namespace halquant::python
