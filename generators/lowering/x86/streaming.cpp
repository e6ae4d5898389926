// Stores that go past the caches, so that memory is not read before it is overwritten.
//
// Only whole lines are: a core that writes one in parts, with arithmetic between them, loses more
// than it gains.
//
// Halide 21 cannot mark a store so. The stand-in is a masked store of 64-bit lanes, which no kernel
// has otherwise, and the assembly text then gets the real instruction. Its mask is full, so a
// stand-in that stays writes the same bytes.
#include <algorithm>
#include <regex>
#include <sstream>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using Halide::cast;
using ir::Stmt;

class Streaming : public ir::IRMutator {
 public:
  Streaming(const std::vector<std::string>& outputs, Expr streams)
      : outputs_(outputs), streams_(std::move(streams)) {}

 private:
  using IRMutator::visit;

  // Fetching an output would bring back the read.
  Stmt visit(const ir::Evaluate* call) override {
    const auto is_fetched = [&](const std::string& output) {
      return ir::expr_uses_var(call->value, output);
    };
    if (std::ranges::none_of(outputs_, is_fetched)) return call;
    return ir::IfThenElse::make(streams_ == 0, call);
  }

  Stmt visit(const ir::Store* store) override {
    const Halide::Type type = store->value.type();
    const int bytes = type.bytes() * type.lanes();
    if (std::ranges::count(outputs_, store->name) == 0 || bytes % kLineBytes != 0 ||
        !ir::is_const_one(store->predicate) || !dense_base(store->index).defined()) {
      return store;
    }
    const std::string value_name = ir::unique_name("stored");
    const std::string pointer = ir::unique_name("streamed");
    const Expr value = ir::Variable::make(type, value_name);
    const Expr start = ir::Variable::make(Halide::Handle(), store->name);
    const Expr address = reinterpret(Halide::Int(64), start) +
                         cast<int64_t>(dense_base(store->index)) * type.bytes();

    const int lanes = bytes / 8;
    const Expr ramp = ir::Ramp::make(0, 1, lanes);
    const Expr full = ir::Cast::make(Halide::Int(64, lanes), ramp) <
                      ir::Broadcast::make(cast<int64_t>(streams_ * kLineBytes), lanes);
    const Stmt stand_in = ir::LetStmt::make(
        pointer, reinterpret(Halide::Handle(), address),
        ir::Store::make(pointer, reinterpret(Halide::UInt(64, lanes), value), ramp, {}, full, {}));
    // One test for both conditions, since no address is 0.
    const Expr must_be_clear = cast<int64_t>((streams_ - 1) | (kLineBytes - 1));
    return ir::LetStmt::make(
        value_name, store->value,
        ir::IfThenElse::make((address & must_be_clear) == 0, stand_in, with_value(*store, value)));
  }

  const std::vector<std::string>& outputs_;
  Expr streams_;
};

}  // namespace

bool has_streaming_stores(const Halide::Target& target) {
  return target.has_feature(Halide::Target::AVX2);
}

Stmt add_streaming_stores(const Stmt& stmt, const std::vector<std::string>& outputs,
                          const Expr& streams) {
  return Streaming(outputs, streams).mutate(stmt);
}

std::string finish_x86_assembly(const std::string& assembly) {
  const std::regex avx2(R"(\t(?:vpmaskmovq|vmaskmovpd)\t(%.mm\d+), %.mm\d+, (.*\)).*)");
  const std::regex avx512(R"(\t(?:vmovdq[au]64|vmov[au]pd)\t(%.mm\d+), (.*\)) \{%k\d\}.*)");
  std::string result;
  std::istringstream lines(assembly);
  for (std::string line; getline(lines, line);) {
    std::smatch parts;
    // The first test spares most lines the regular expressions, which are slow.
    const bool is_masked = line.find("maskmov") != line.npos || line.find(") {%k") != line.npos;
    if (is_masked && (regex_match(line, parts, avx2) || regex_match(line, parts, avx512))) {
      line = parts.format("\tvmovntdq\t$1, $2");
    }
    result += line + '\n';
  }
  return result;
}

}  // namespace hq::gen
