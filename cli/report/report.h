#pragma once

#include "cli/commands/commands.h"
#include "cli/conversion/conversion.h"

namespace cli {

// What `quantize` or `dequantize` did, or would do, as tables or as JSON.
void print_report(const Conversion& conversion, const Request& request, const Outcome& outcome,
                  double seconds);

}  // namespace cli
