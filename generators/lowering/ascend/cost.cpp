// Each pipe has a clock. An instruction moves its pipe's on, and a flag carries one to another. The
// rates are those that Huawei publishes with PTO-ISA, which it measured on a 910B3.
#include "lowering/ascend/cost.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <tuple>

#include "lowering/ascend/backend.h"
#include "lowering/common/ir.h"
#include "runtime/src/formats.h"

namespace hq::gen::ascend {
namespace {

constexpr int kRows = 128;
constexpr int kColumns = 4096;

constexpr int kRepeatBytes = 256;  // What the vector pipe takes in one step.
constexpr double kLoadedBytesPerCycle = 58.6;
constexpr double kStoredBytesPerCycle = 109.4;
constexpr double kCopiedBytesPerCycle = 594;

struct Rate {
  double start;
  double per_repeat;
};

Rate rate_of(const Op& op) {
  using enum Code;
  if (is_comparison(op.code)) return {op.code == kNotEqual ? 25. : 8., 2};
  switch (op.code) {
    case kMove:
    case kColumnExpand:
      return {1, kRepeatBytes / kCopiedBytesPerCycle};
    case kFill:
      return {15, 1};
    case kConvert:
    case kSqrt:
      return {16, 2};
    case kDiv:
      return {11, 4};
    case kShiftLeft:
    case kShiftRight:
    case kAnd:
    case kOr:
      return {8, 2};
    case kSelect:
      return {46, 2};
    case kRowExpand:
      return {2, 1};
    case kRowMax:
      return {60, 2};
    case kPick:
      return {18, 14};
    case kTranspose:
      return {15, 1.5};
    default:
      return op.scalar.defined() ? Rate{13, 1} : Rate{10, 2};
  }
}

double vector_cycles(const Op& op, const Tile& result) {
  const auto repeats_in = [](int bytes) { return (bytes + kRepeatBytes - 1) / kRepeatBytes; };
  int repeats = repeats_in(result.bytes());
  for (const Tile& tile : op.operands) repeats = std::max(repeats, repeats_in(tile.bytes()));
  // A repeat then never spans two rows.
  if (op.by_row) repeats = result.rows * repeats_in(result.columns * result.type.bytes());
  const Rate rate = rate_of(op);
  return rate.start + rate.per_repeat * repeats;
}

// A dense tensor, the rule `divide`, f32 scales, and none of the rarer options.
int usual_value(const std::string& name, int width, bool is_stride) {
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (is_stride || has("stride")) return kColumns;
  if (has("_of_packed") || has("_of_counts") || has("_of_normed") || has("_copy")) return 0;
  if (has("width_of_")) return width;
  if (has("blocks_of_") && !has("jump")) return kColumns / width;
  if (has("rows_of_") && !has("jump")) return kRows;
  if (has("dtype_of_gamma") || has("dtype_of_beta")) return HQ_BF16;
  if (has("dtype_of_")) return HQ_F32;
  if (name == "channels") return kColumns;
  return name == "batch_of_piece" || name == "divides" || name == "channel_width" ? 1 : 0;
}

class Run {
 public:
  Run(const Program& program, int width) {
    for (const Parameter& parameter : program.parameters) {
      if (parameter.kind == Parameter::Kind::kTensor) continue;
      const bool is_stride = parameter.kind == Parameter::Kind::kStride;
      values_[parameter.name] =
          ir::make_const(parameter.type, usual_value(parameter.name, width, is_stride));
    }
    follow(program.body);
    cost_.buffer_bytes = program.bytes_in_use();
  }

  Cost cost() const {
    constexpr double kElements = double{kRows} * kColumns;
    const double tiles = kElements / (cost_.tile_rows * cost_.tile_columns);
    Cost cost = cost_;
    cost.vector_instructions /= tiles;
    cost.bytes_moved /= tiles;
    cost.cycles = std::ranges::max(clocks_) / kElements;
    cost.vector_cycles /= kElements;
    return cost;
  }

 private:
  Expr value_of(const Expr& expr) const {
    if (ir::is_const(expr)) return expr;
    return ir::simplify(replace(expr, [&](const Expr& part) -> Expr {
      if (as_marker(part, kCoreIndex) != nullptr) return 0;
      if (as_marker(part, kCoreCount) != nullptr) return 1;
      const auto* variable = part.as<ir::Variable>();
      const auto known = variable != nullptr ? values_.find(variable->name) : values_.end();
      return known != values_.end() ? known->second : Expr();
    }));
  }

  int64_t number(const Expr& expr) const {
    const Expr value = value_of(expr);
    if (const auto whole = ir::as_const_int(value)) return *whole;
    if (const auto whole = ir::as_const_uint(value)) return static_cast<int64_t>(*whole);
    refuse("the cost model cannot work this out", value);
  }

  double& clock(Pipe pipe) { return clocks_.at(static_cast<size_t>(pipe)); }

  // The scalar unit issues every instruction.
  void occupy(Pipe pipe, double cycles) {
    clock(pipe) = std::max(clock(pipe), clock(Pipe::kScalar)) + cycles;
  }

  void follow(const Block& block) {
    for (const Op& op : block) run(op);
  }

  void run(const Op& op) {
    using enum Code;
    const std::tuple flag{op.flag.from, op.flag.to, op.flag.event};
    if (op.code == kLet) {
      values_[op.name] = value_of(op.scalar);
    } else if (op.code == kFor) {
      for (int64_t n = 0, extent = number(op.scalar); n < extent; n++) {
        values_[op.name] = static_cast<int>(n);
        follow(op.body);
      }
    } else if (op.code == kIf) {
      follow(number(op.scalar) != 0 ? op.body : op.otherwise);
    } else if (op.code == kSetFlag) {
      flags_[flag] = std::max(clock(op.flag.from), clock(Pipe::kScalar));
    } else if (op.code == kWaitFlag) {
      clock(op.flag.to) = std::max(clock(op.flag.to), flags_.at(flag));
    } else if (op.code == kLoad && op.result) {
      transfer(Pipe::kLoad, *op.result, op.transfer, kLoadedBytesPerCycle);
    } else if (op.code == kStore) {
      transfer(Pipe::kStore, op.operands[0], op.transfer, kStoredBytesPerCycle);
    } else if (op.code == kGather && op.result) {
      occupy(Pipe::kScalar, op.result->count());
    } else if (pipe_of(op.code) && op.result) {
      const double cycles = vector_cycles(op, *op.result);
      occupy(Pipe::kVector, cycles);
      cost_.vector_instructions++;
      cost_.vector_cycles += cycles;
    }
  }

  void transfer(Pipe pipe, const Tile& tile, const Transfer& part, double bytes_per_cycle) {
    const auto bytes =
        static_cast<double>(number(part.rows) * number(part.columns) * tile.type.bytes());
    occupy(pipe, bytes / bytes_per_cycle);
    cost_.bytes_moved += bytes;
    if (tile.count() > cost_.tile_rows * cost_.tile_columns) {
      cost_.tile_rows = tile.rows;
      cost_.tile_columns = tile.columns;
    }
  }

  std::map<std::string, Expr> values_;
  std::array<double, kPipes> clocks_{};
  std::map<std::tuple<Pipe, Pipe, int>, double> flags_;
  Cost cost_;  // In all.
};

}  // namespace

std::string Cost::as_json() const {
  std::ostringstream text;
  text << R"({"tile": [)" << tile_rows << ", " << tile_columns << R"(], "buffer_bytes": )"
       << buffer_bytes << R"(, "vector_instructions": )" << vector_instructions
       << R"(, "bytes_moved": )" << bytes_moved << R"(, "cycles": )" << cycles
       << R"(, "vector_cycles": )" << vector_cycles << "}";
  return text.str();
}

Cost estimate_cost(const Program& program, int block_width) {
  return Run(program, block_width > 0 ? block_width : kColumns).cost();
}

}  // namespace hq::gen::ascend
