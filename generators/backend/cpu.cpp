// Masked accesses on a CPU: each store gets a plain version for whole vectors, and a careful one
// for the edge.
#include <algorithm>
#include <vector>

#include "backend/backends.h"
#include "backend/ir.h"
#include "backend/markers.h"

namespace hq::gen {
namespace {

using ir::Stmt;

Expr load(const ir::Load& like, const Expr& index, const Expr& predicate) {
  return ir::Load::make(like.type.with_lanes(index.type().lanes()), like.name, index, like.image,
                        like.param, predicate, {});
}

Stmt store(const ir::Store& like, const Expr& index, const Expr& value, const Expr& predicate) {
  return ir::Store::make(like.name, value, index, like.param, predicate, like.alignment);
}

Expr all_lanes(const Expr& of) { return ir::const_true(of.type().lanes()); }

// One vector on the stack, through which an edge is copied element by element.
class Scratch {
 public:
  explicit Scratch(Halide::Type type) : type_(type) {}

  Expr whole() const { return ir::Ramp::make(0, 1, type_.lanes()); }

  Expr read(const Expr& index) const {
    return ir::Load::make(type_.with_lanes(index.type().lanes()), name_, index, {}, {},
                          all_lanes(index), {});
  }

  Stmt write(const Expr& index, const Expr& value) const {
    return ir::Store::make(name_, value, index, {}, all_lanes(index), {});
  }

  Stmt around(const Stmt& body) const {
    return ir::Allocate::make(name_, type_.element_of(), Halide::MemoryType::Stack, {type_.lanes()},
                              ir::const_true(), ir::Block::make(body, ir::Free::make(name_)));
  }

 private:
  Halide::Type type_;
  std::string name_ = ir::unique_name("edge");
};

Stmt for_each_lane(const Expr& inside, const std::function<Stmt(const Expr&)>& body) {
  const std::string lane = ir::unique_name("lane");
  const Expr ones = Halide::cast(Halide::UInt(8, inside.type().lanes()), inside);
  const Expr count = Halide::cast<int>(ir::VectorReduce::make(ir::VectorReduce::Add, ones, 1));
  return ir::For::make(lane, 0, count, ir::ForType::Serial, Halide::Partition::Never,
                       Halide::DeviceAPI::None, body(ir::Variable::make(Halide::Int(32), lane)));
}

class MaskLowering : public ir::IRMutator {
 public:
  // Elsewhere LLVM would expand a masked access into a branch for each lane.
  explicit MaskLowering(const Halide::Target& target)
      : has_masks_(target.has_feature(Halide::Target::AVX512_Skylake)) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::Store* original) override {
    const std::optional<MaskedStore> masked = as_masked_store(*original);
    const Expr value = with_scalar_loads(masked ? masked->value : original->value);
    const Expr index = masked ? masked->index : original->index;

    std::vector<Expr> conditions;
    const auto require_whole = [&](const Expr& inside) {
      const Expr last = lane_of(inside, inside.type().lanes() - 1);
      const auto same = [&](const Expr& other) { return ir::graph_equal(other, last); };
      if (std::ranges::none_of(conditions, same)) conditions.push_back(last);
    };
    if (masked) require_whole(masked->inside);
    const Expr plain_value = replace(value, [&](const Expr& part) {
      const std::optional<MaskedLoad> input = as_masked_load(part);
      if (!input) return Expr();
      require_whole(input->inside);
      return load(*input->load, input->index, all_lanes(part));
    });

    Stmt plain = store(*original, index, plain_value, original->predicate);
    if (conditions.empty()) return plain;
    Expr whole = conditions[0];
    for (size_t n = 1; n < conditions.size(); n++) whole = whole && conditions[n];
    if (masked && index.type().is_scalar() && plain_value.same_as(value)) {
      return ir::IfThenElse::make(whole, plain);
    }
    Stmt careful = at_edge(*original, index, value, masked ? masked->inside : Expr());
    if (masked) careful = ir::IfThenElse::make(lane_of(masked->inside, 0), careful);
    return ir::IfThenElse::make(whole, plain, careful);
  }

  static Expr with_scalar_loads(const Expr& value) {
    return replace(value, [](const Expr& part) {
      const std::optional<MaskedLoad> input = as_masked_load(part);
      if (!input || part.type().is_vector()) return Expr();
      return load(*input->load, input->index, input->inside);
    });
  }

  Stmt at_edge(const ir::Store& original, const Expr& index, const Expr& value,
               const Expr& inside) const {
    std::vector<Scratch> scratches;
    std::vector<Stmt> steps;
    const Expr careful_value = replace(value, [&](const Expr& part) {
      const std::optional<MaskedLoad> input = as_masked_load(part);
      if (!input) return Expr();
      const Expr zero = ir::make_zero(part.type());
      if (has_masks_) {
        return select(input->inside, load(*input->load, input->index, input->inside), zero);
      }
      const Scratch& scratch = scratches.emplace_back(part.type());
      steps.push_back(scratch.write(scratch.whole(), zero));
      const Stmt copy = for_each_lane(input->inside, [&](const Expr& lane) {
        const Expr from = dense_base(input->index) + lane;
        return scratch.write(lane, load(*input->load, from, ir::const_true()));
      });
      steps.push_back(ir::IfThenElse::make(lane_of(input->inside, 0), copy));
      return scratch.read(scratch.whole());
    });

    if (!inside.defined() || index.type().is_scalar()) {
      steps.push_back(store(original, index, careful_value, original.predicate));
    } else if (has_masks_) {
      steps.push_back(store(original, index, careful_value, inside));
    } else {
      const Scratch& scratch = scratches.emplace_back(value.type());
      steps.push_back(scratch.write(scratch.whole(), careful_value));
      steps.push_back(for_each_lane(inside, [&](const Expr& lane) {
        return store(original, dense_base(index) + lane, scratch.read(lane), ir::const_true());
      }));
    }
    Stmt result = ir::Block::make(steps);
    for (const Scratch& scratch : scratches) result = scratch.around(result);
    return result;
  }

  bool has_masks_;
};

}  // namespace

Stmt lower_for_cpu(const Stmt& stmt, const Halide::Target& target) {
  return ir::common_subexpression_elimination(MaskLowering(target).mutate(isolate_stores(stmt)));
}

}  // namespace hq::gen
