#include "lowering/cuda/tables.h"

#include <sstream>

#include "numerics/codecs.h"

namespace hq::gen {
namespace {

const Halide::Var entry("entry");

std::string table(const std::string& name, int size, const Expr& value) {
  Halide::Func entries;
  entries(entry) = Halide::cast<uint32_t>(value);
  const Halide::Buffer<uint32_t> values =
      entries.realize({size}, Halide::get_host_target().with_feature(Halide::Target::StrictFloat));
  std::ostringstream text;
  text << ".global .align 128 .u" << value.type().bits() << ' ' << name << '[' << size << "] = {";
  for (int n = 0; n < size; n++) text << (n == 0 ? "" : n % 32 == 0 ? ",\n" : ",") << values(n);
  text << "};\n";
  return text.str();
}

}  // namespace

std::string ptx_tables_for(const std::string& ptx) {
  using Halide::cast;
  const Codecs software({});
  std::string tables;
  const auto add = [&](const std::string& name, int size, const Expr& value) {
    if (ptx.find(name) != std::string::npos) tables += table(name, size, value);
  };
  add("hif8_codes", 1 << 13, software.encode(HQ_HIF8, from_bits(cast<uint32_t>(entry) << 19)));
  add("hif8_values", 1 << 8,
      cast<uint16_t>(to_bits(software.decode(HQ_HIF8, cast<uint8_t>(entry))) >> 16));
  return tables;
}

}  // namespace hq::gen
