#include "cli/schemes/scheme.h"

#include <algorithm>
#include <type_traits>

#include "cli/failure.h"
#include "cli/io/text.h"
#include "cli/schemes/compressed_tensors.h"
#include "cli/schemes/fp8_block.h"
#include "cli/schemes/gpt_oss.h"
#include "runtime/src/formats.h"

namespace cli {
namespace {

template <typename Kind, auto... kArguments>
std::unique_ptr<Scheme> make([[maybe_unused]] const SchemeOptions& options) {
  if constexpr (std::is_default_constructible_v<Kind>) {
    return std::make_unique<Kind>();
  } else {
    return std::make_unique<Kind>(options, kArguments...);
  }
}

struct Listed {
  const char* name;
  const char* form;  // as the table of families spells it
  std::unique_ptr<Scheme> (*make)(const SchemeOptions&);
};

// The first of a name serves the families that have no form of their own.
constexpr Listed kSchemes[] = {
    {kUsualScheme, kSplitForm, make<Fp8Block, Stacking::kSplit>},
    {kUsualScheme, "stacked", make<Fp8Block, Stacking::kAsStored>},
    {kSchemeForAnyShape, kSplitForm, make<Fp8Row>},
    {"int8", kSplitForm, make<Int8>},
    {"int4", kSplitForm, make<Int4>},
    {"nvfp4", kSplitForm, make<Nvfp4>},
    {"mxfp4", kSplitForm, make<Mxfp4>},
    {"mxfp4", "blocks", make<GptOssMxfp4>},
    {"mxfp8", kSplitForm, make<Mxfp8>},
};

}  // namespace

Block Scheme::block(uint64_t width) const {
  const hq_block sides = arithmetic().block;
  return {static_cast<uint64_t>(sides.rows),
          sides.columns == HQ_WHOLE_ROW ? width : static_cast<uint64_t>(sides.columns)};
}

Block Scheme::grain() const { return block(1); }

uint64_t Scheme::group_size() const { return block(0).rows == 1 ? block(0).columns : 0; }

bool Scheme::has_global_scale() const {
  return hq::find_format(arithmetic().format)->has_global_scale();
}

halquant::QuantizeOptions defaults_of(hq_format format) {
  halquant::QuantizeOptions options(format);
  options.block = hq::find_format(format)->default_block();
  return options;
}

std::vector<std::string> scheme_names() {
  std::vector<std::string> names;
  for (const Listed& listed : kSchemes) {
    if (names.empty() || names.back() != listed.name) names.emplace_back(listed.name);
  }
  return names;
}

std::unique_ptr<Scheme> make_scheme(const std::string& name, const SchemeOptions& options,
                                    const std::string& form) {
  const Listed* chosen = nullptr;
  for (const Listed& listed : kSchemes) {
    if (listed.name == name && (chosen == nullptr || listed.form == form)) chosen = &listed;
  }
  if (chosen == nullptr) {
    throw Failure(ExitCode::kUsage, "--scheme " + quote(name) + " is unknown; it takes " +
                                        listed_text(scheme_names(), "or"));
  }
  if (!form.empty() && chosen->form != form) {
    throw Failure(ExitCode::kBadInput, "the table of families gives " + name + " the form " +
                                           quote(form) + ", which it does not have");
  }
  std::unique_ptr<Scheme> scheme = chosen->make(options);
  if (options.group_size != 0 && options.group_size != scheme->group_size()) {
    const uint64_t own = scheme->group_size();
    throw Failure(ExitCode::kUsage,
                  "--group-size does not go with " + name + ", which has " +
                      (own == 0 ? "no groups" : "groups of " + std::to_string(own)));
  }
  if ((options.pow2_scales || options.convert_ragged) && !scheme->has_block_options()) {
    throw Failure(ExitCode::kUsage, "--pow2-scales and --convert-ragged do not go with " + name +
                                        ", only with " + kUsualScheme);
  }
  return scheme;
}

}  // namespace cli
