// A program as PTO-ISA source: the kernel, and the function that the runtime calls to launch it.
#include <map>
#include <sstream>

#include "lowering/ascend/passes.h"
#include "lowering/ascend/print_scalar.h"

namespace hq::gen::ascend {
namespace {

namespace ir = Halide::Internal;

std::string joined(const std::vector<std::string>& parts, const std::string& between = ", ") {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : between) + part;
  return text;
}

std::string shape_of(const Tile& tile) {
  return joined({cpp_type(tile.type), std::to_string(tile.rows), std::to_string(tile.columns)});
}

// Its last digit is the first lane.
std::string pick_pattern(int stride, int64_t phase) {
  std::string digits;
  for (int lane = 3; lane >= 0; lane--) digits += lane % stride == phase ? '1' : '0';
  return "MaskPattern::P" + digits;
}

class KernelPrinter {
 public:
  KernelPrinter(const Program& program, const Chip& chip) : program_(program), chip_(chip) {
    for (int n = 0; n < std::ssize(program.buffers); n++) {
      if (program.buffers[n].is_double) line("int32_t " + turn_of(n) + " = 0;");
    }
    print(program.body);
    line("pipe_barrier(PIPE_ALL);");
  }

  std::string text() const { return declarations_.str() + "\n" + body_.str(); }

 private:
  void line(const std::string& text) { body_ << std::string(2 * depth_, ' ') << text << '\n'; }

  void call(const std::string& function, const std::vector<std::string>& arguments) {
    line(function + "(" + joined(arguments) + ");");
  }

  // The offset of a double buffer's half.
  static std::string turn_of(int buffer) { return "turn" + std::to_string(buffer); }

  Expr place_of(const Tile& tile) const {
    const Buffer& buffer = program_.buffers[tile.buffer];
    const Expr turn = buffer.is_double ? ir::Variable::make(kIntLane, turn_of(tile.buffer)) : 0;
    return ir::simplify(tile.offset + buffer.address + turn);
  }

  // One variable for each type and place. One whose place changes is assigned before each use.
  std::string variable(const Tile& tile, bool is_column = false) {
    const std::string type =
        is_column ? "Column<" + joined({cpp_type(tile.type), std::to_string(tile.rows)}) + ">"
                  : "Rows<" + shape_of(tile) + ">";
    const Expr place = place_of(tile);
    const bool is_fixed = ir::is_const(place);
    const std::string address = cpp_value(place);
    const auto [entry, is_new] =
        variables_.try_emplace({type, address}, "tile" + std::to_string(variables_.size()));
    const std::string& name = entry->second;
    if (is_new) {
      declarations_ << "  " << type << ' ' << name << ';';
      if (is_fixed) declarations_ << " TASSIGN(" << name << ", " << address << ");";
      declarations_ << '\n';
    }
    if (!is_fixed) call("TASSIGN", {name, address});
    return name;
  }

  void print(const Block& block) {
    for (const Op& op : block) print(op);
  }

  void print_inside(const std::string& opening, const Block& block) {
    line(opening + " {");
    depth_++;
    print(block);
    depth_--;
  }

  static std::string loop(const std::string& name, const Expr& extent) {
    return "for (int32_t " + name + " = 0; " + name + " < " + cpp_value(extent) + "; " + name +
           "++)";
  }

  void print(const Op& op) {
    using enum Code;
    if (op.code == kLet) {
      line("const " + cpp_type(op.scalar.type()) + " " + identifier(op.name) + " = " +
           cpp_value(op.scalar) + ";");
    } else if (op.code == kFor || op.code == kIf) {
      print_inside(op.code == kFor ? loop(identifier(op.name), op.scalar)
                                   : "if (" + cpp_value(op.scalar) + ")",
                   op.body);
      if (!op.otherwise.empty()) print_inside("} else", op.otherwise);
      line("}");
    } else if (op.code == kBarrier) {
      call(name_of(op.code), {name_of(op.flag.from)});
    } else if (op.code == kSetFlag || op.code == kWaitFlag) {
      call(name_of(op.code), {name_of(op.flag.from), name_of(op.flag.to),
                              "EVENT_ID" + std::to_string(op.flag.event)});
    } else if (!op.result) {
      print_transfer("store_tile", op.operands[0], op.transfer);
    } else if (op.code == kFlip) {
      const int buffer = op.result->buffer;
      line(turn_of(buffer) + " ^= " + std::to_string(program_.buffers[buffer].bytes) + ";");
    } else if (op.code == kLoad) {
      print_transfer("load_tile", *op.result, op.transfer);
    } else if (op.code == kGather) {
      const std::string tile = variable(*op.result);
      call(loop(kLane, op.result->count()) + " " + tile + ".SetValue",
           {kLane, cpp_value(op.scalar)});
    } else {
      print_vector_instruction(op, *op.result);
    }
  }

  void print_transfer(const std::string& function, const Tile& tile, const Transfer& transfer) {
    call(function + "<" + shape_of(tile) + ">",
         {cpp_value(place_of(tile)), identifier(transfer.tensor), cpp_value(transfer.index),
          cpp_value(transfer.row_stride), cpp_value(transfer.rows), cpp_value(transfer.columns)});
  }

  void print_vector_instruction(const Op& op, const Tile& result) {
    using enum Code;
    std::string name = name_of(op.code);
    std::vector<std::string> arguments{variable(result, op.code == kRowMax)};
    for (const Tile& tile : op.operands) arguments.push_back(variable(tile, op.code == kRowExpand));
    if (op.scratch) arguments.push_back(variable(*op.scratch));

    if (op.by_row) name.insert(1, "ROWEXPAND");
    if (op.scalar.defined() && op.code != kPick) {
      if (op.code != kFill) name.insert(std::min(name.find(' '), name.size()), "S");
      arguments.push_back(cpp_value(op.scalar));
    }
    if (is_comparison(op.code)) {
      arguments.push_back("CmpMode::" + name.substr(name.find(' ') + 1));
      name.erase(name.find(' '));
    } else if (op.code == kConvert) {
      // Small integers fit either way, but A2/A3 takes several steps not to saturate them.
      const bool saturates = result.type.is_float() ? !op.operands[0].type.is_float()
                                                    : op.operands[0].type != kIntLane;
      arguments.emplace_back("RoundMode::CAST_RINT");
      arguments.emplace_back(saturates ? "SaturationMode::ON" : "SaturationMode::OFF");
    } else if (op.code == kPick) {
      const std::string pattern = pick_pattern(op.operands[0].count() / result.count(),
                                               ir::as_const_int(op.scalar).value_or(0));
      name += "<decltype(" + arguments[0] + "), decltype(" + arguments[1] + "), " + pattern + ">";
    } else if ((op.code == kDiv || op.code == kSqrt) && chip_.has_precise_division) {
      name +=
          op.code == kDiv ? "<DivAlgorithm::HIGH_PRECISION>" : "<SqrtAlgorithm::HIGH_PRECISION>";
    }
    call(name, arguments);
  }

  const Program& program_;
  const Chip& chip_;
  std::map<std::pair<std::string, std::string>, std::string> variables_;
  std::ostringstream declarations_;
  std::ostringstream body_;
  size_t depth_ = 1;
};

}  // namespace

std::string print(const Program& program, const Chip& chip) {
  std::vector<std::string> parameters{"int32_t cores"};
  std::vector<std::string> arguments{program.name, "arguments[0]"};
  for (const auto& [kind, name, type, argument, dim] : program.parameters) {
    const std::string given = "arguments[" + std::to_string(argument) + "]";
    if (kind == Parameter::Kind::kTensor) {
      parameters.push_back("__gm__ uint8_t* " + identifier(name));
      arguments.push_back("data_of(" + given + ")");
    } else if (kind == Parameter::Kind::kStride) {
      parameters.push_back("int32_t " + identifier(name));
      arguments.push_back("stride_of(" + given + ", " + std::to_string(dim) + ")");
    } else {
      // A flag travels as a whole word, as every other scalar does.
      parameters.push_back((type.is_bool() ? "int32_t" : cpp_type(type)) + " " + identifier(name));
      arguments.push_back("value_of<" + cpp_type(type) + ">(" + given + ")");
    }
  }

  std::ostringstream source;
  source << "// Generated by halquant for the vector cores of Ascend " << chip.name << ".\n"
         << "#include \"ascend/device.h\"\n#include \"ascend/host.h\"\n\n"
         << "__global__ AICORE void " << program.name << "(\n    " << joined(parameters, ",\n    ")
         << ") {\n  using namespace pto;\n  using namespace hq::ascend;\n"
         << KernelPrinter(program, chip).text() << "}\n\n"
         << "extern \"C\" int " << program.name << "_argv(void** arguments) {\n"
         << "  using namespace hq::ascend;\n"
         << "  HQ_ASCEND_LAUNCH(" << joined(arguments, ",\n      ") << ");\n  return 0;\n}\n";
  return source.str();
}

}  // namespace hq::gen::ascend
