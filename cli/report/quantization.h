// The part of a report that is about the family, the scheme and the loaders.
#pragma once

#include "cli/report/json_report.h"
#include "cli/report/report.h"

namespace cli {

void print_alternatives(const Quantization& quantization);
void print_quantization(const Quantization& quantization, const Request& request);

// Null gives the same members, as null.
void add_quantization(JsonReport& report, const Quantization* quantization, const Request& request,
                      bool is_folder);

}  // namespace cli
