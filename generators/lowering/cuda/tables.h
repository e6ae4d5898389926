// Conversions that a GPU looks up, because working them out takes longer than reading the tensor.
#pragma once

#include <string>

namespace hq::gen {

// The definitions of the tables that `ptx` names, filled in by the software codecs:
//   hif8_codes    the code for the top 13 bits of a float, which are all that its rounding sees
//   hif8_values   the bf16 for a code
std::string ptx_tables_for(const std::string& ptx);

}  // namespace hq::gen
