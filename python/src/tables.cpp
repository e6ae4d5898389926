#include "tables.h"

#include <nanobind/stl/string_view.h>

#include <span>
#include <stdexcept>
#include <string>

namespace halquant::python {
namespace {

namespace nb = nanobind;

constexpr bool holds_values(const hq::DTypeInfo& dtype) {
  return !dtype.is_integer() && dtype.bits > 8;
}

nb::tuple sides(hq_block block) { return nb::make_tuple(block.rows, block.columns); }

nb::dict numbered(std::span<const char* const> names) {
  const nb::dict numbers;
  for (size_t number = 0; number < names.size(); number++) numbers[names[number]] = number;
  return numbers;
}

// The first that PyTorch spells so, as when an array is read.
hq_dtype dtype_spelled(std::string_view torch_name) {
  for (const hq::DTypeInfo& dtype : hq::kDTypes) {
    if (torch_name == dtype.torch_name) return dtype.id;
  }
  return kForeignDType;
}

}  // namespace

hq_dtype dtype_named(std::string_view name) {
  for (const hq::DTypeInfo& dtype : hq::kDTypes) {
    if (name == dtype.name) return dtype.id;
  }
  throw std::invalid_argument("no dtype is called " + std::string(name));
}

const hq::Format& format_named(std::string_view name) {
  for (const hq::Format& format : hq::kFormats) {
    if (name == format.name) return format;
  }
  throw std::invalid_argument("no format is called " + std::string(name));
}

const hq::Format* format_of(hq_dtype codes, hq_dtype scales) {
  if (scales == kForeignDType) return nullptr;
  const hq::Format* found = nullptr;
  for (const hq::Format& format : hq::kFormats) {
    const bool has_codes = codes == kBytes
                               ? std::string_view(numpy_name(hq::info(format.codes))) == "uint8"
                               : codes == format.codes;
    const bool has_scales = format.scales == hq::kDTypeOfValues ? holds_values(hq::info(scales))
                                                                : scales == format.scales;
    if (!has_codes || !has_scales) continue;
    if (found != nullptr) return nullptr;
    found = &format;
  }
  return found;
}

// halquant/_native.pyi describes these.
void bind_tables(nb::module_& module) {
  const nb::dict dtypes;
  const nb::dict floats;
  for (const hq::DTypeInfo& dtype : hq::kDTypes) {
    dtypes[dtype.name] = dtype.torch_name;
    if (holds_values(dtype)) floats[dtype.name] = dtype.torch_name;
  }
  const nb::dict formats;
  for (const hq::Format& format : hq::kFormats) {
    const nb::object scales =
        format.scales == hq::kDTypeOfValues ? nb::none() : nb::cast(hq::info(format.scales).name);
    const hq::DTypeInfo& codes = hq::info(format.codes);
    formats[format.name] = nb::make_tuple(codes.name, codes.numbers_per_element(), scales,
                                          sides(format.default_block()));
  }
  module.attr("DTYPES") = dtypes;
  module.attr("FLOATS") = floats;
  module.attr("FORMATS") = formats;
  module.attr("RULES") = numbered(hq::kRuleNames);
  module.attr("SCALE_LAYOUTS") = numbered(hq::kScaleLayoutNames);
  module.attr("DEFAULT_RULE") = hq_rule{HQ_RULE_DEFAULT};
  module.attr("DEFAULT_BLOCK") = sides(hq::kDefaultBlock);
  module.attr("WHOLE_ROW") = sides(hq::kWholeRow);
  module.attr("WHOLE_TENSOR") = sides(hq::kWholeTensor);
  module.attr("SWIZZLE_TILE") = sides(hq::kSwizzleTile);
  module.def("format_of", [](std::string_view codes, std::string_view scales) -> nb::object {
    const hq::Format* format = format_of(dtype_spelled(codes), dtype_spelled(scales));
    return format != nullptr ? nb::cast(format->name) : nb::none();
  });
}

}  // namespace halquant::python
