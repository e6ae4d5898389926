#include "signature.h"

#include <algorithm>
#include <cctype>
#include <sstream>
#include <stdexcept>

namespace hq::gen {
namespace {

template <typename T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::ranges::count(list, item) == 0) list.push_back(item);
}

std::string camel_case(const std::string& name) {
  std::string result;
  for (size_t n = 0; n < name.size(); n++) {
    const bool starts_word = n == 0 || name[n - 1] == '_';
    if (name[n] != '_') result += starts_word ? static_cast<char>(std::toupper(name[n])) : name[n];
  }
  return result;
}

}  // namespace

void Signature::add_kernel(const std::string& family, const Arguments& arguments) {
  std::vector<std::string> names;
  for (const auto& argument : arguments) {
    names.push_back(argument.name);
    if (argument.kind == Halide::Internal::ArgInfoKind::Scalar) {
      add_once(scalars_, {argument.name, Halide::type_to_c_type(argument.types.at(0), false)});
    } else {
      add_once(tensors_, argument.name);
    }
  }
  if (families_.try_emplace(family, names).first->second != names) {
    throw std::runtime_error("the kernels of " + family + " differ in their arguments");
  }
}

// What the runtime passes for an argument. That is its own name for a field of the struct.
std::string Signature::expression_for(const std::string& name) const {
  if (std::ranges::count(tensors_, name) > 0) return "piece[" + name + "].buffer";
  const size_t split = name.rfind("_of_");
  if (split == std::string::npos) return name;
  const std::string attribute = name.substr(0, split);
  const std::string owner = name.substr(split + 4);
  if (owner == "piece") return "piece." + attribute;
  return std::ranges::count(tensors_, owner) > 0 ? "piece[" + owner + "]." + attribute : name;
}

std::string Signature::header(const std::string& operator_name) const {
  std::ostringstream out;
  out << "// Generated from generators/ops/" << operator_name << ".cpp.\n#pragma once\n\n"
      << "#include \"piece.h\"\n\nnamespace hq::kernels {\n\n"
      << "struct " << camel_case(operator_name) << " {\n  enum class Family : uint8_t {\n";
  for (const auto& [family, names] : families_) {
    out << "    " << family << " = static_cast<uint8_t>(hq::Family::" << family << "),\n";
  }
  out << "  };\n\n";
  // The compiler insists on each scalar. A tensor that is left out is absent.
  for (const auto& [name, type] : scalars_) {
    if (expression_for(name) == name) out << "  " << type << ' ' << name << ";\n";
  }
  for (const std::string& name : tensors_) out << "  OperandId " << name << " = {};\n";

  out << "\n  void call(const Kernel& kernel, const Piece& piece) const {\n"
      << "    switch (static_cast<Family>(kernel.key.family)) {\n";
  for (const auto& [family, names] : families_) {
    out << "      case Family::" << family << ":\n"
        << "        return kernel.call({\n            &piece.user_context,\n";
    for (const std::string& name : names) out << "            &" << expression_for(name) << ",\n";
    out << "        });\n";
  }
  out << "    }\n  }\n};\n\n}  // namespace hq::kernels\n";
  return out.str();
}

}  // namespace hq::gen
