// Masked accesses on a CPU. Each store gets a plain version for whole vectors and a careful one for
// the edge. A loop that the schedule marks with never_partition() gets a second copy with no tests
// at all, for when all of it is inside the tensors.
#include <algorithm>
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/common/markers.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using ir::Stmt;

Expr load(const MaskedLoad& input, const Expr& index, const Expr& predicate) {
  return ir::Load::make(input.type.with_lanes(index.type().lanes()), input.load->name, index,
                        input.load->image, input.load->param, predicate, {});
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
  return ir::For::make(lane, 0, count, ir::ForType::Serial, Halide::Partition::Auto,
                       Halide::DeviceAPI::None, body(ir::Variable::make(Halide::Int(32), lane)));
}

// That each of some vectors lies wholly inside its tensor.
class Wholeness {
 public:
  void require(const Expr& condition) {
    const auto same = [&](const Expr& other) { return ir::graph_equal(other, condition); };
    if (std::ranges::none_of(conditions_, same)) conditions_.push_back(condition);
  }

  void require_last_lane(const Expr& inside) {
    require(lane_of(inside, inside.type().lanes() - 1));
  }

  void substitute(const std::string& name, const Expr& value) {
    for (Expr& condition : conditions_) condition = ir::graph_substitute(name, value, condition);
  }

  bool empty() const { return conditions_.empty(); }

  Expr all() const {
    Expr result = conditions_[0];
    for (size_t n = 1; n < conditions_.size(); n++) result = result && conditions_[n];
    return result;
  }

 private:
  std::vector<Expr> conditions_;
};

// A scalar load keeps its test, unless `scalars_too`.
Expr without_masks(const Expr& value, Wholeness& whole, bool scalars_too = false) {
  return replace(value, [&](const Expr& part) {
    const std::optional<MaskedLoad> input = as_masked_load(part);
    if (!input) return Expr();
    if (part.type().is_scalar() && !scalars_too) return load(*input, input->index, input->inside);
    whole.require_last_lane(input->inside);
    return load(*input, input->index, all_lanes(part));
  });
}

// Drops the masks in a loop. A mask never turns true again as a coordinate grows, so
// they all hold if they hold in the last iteration.
class InteriorLoop : public ir::IRMutator {
 public:
  Wholeness whole;

 private:
  using IRMutator::visit;

  Stmt visit(const ir::Store* original) override {
    const std::optional<MaskedStore> masked = as_masked_store(*original);
    if (masked) whole.require_last_lane(masked->inside);
    const Expr value = masked ? masked->value : original->value;
    // A scalar within a vector's arithmetic is a parameter, whose mask may be a flag.
    return store(*original, masked ? masked->index : original->index,
                 without_masks(value, whole, value.type().is_scalar()), original->predicate);
  }

  Stmt visit(const ir::LetStmt* let) override {
    Stmt result = IRMutator::visit(let);
    whole.substitute(let->name, let->value);
    return result;
  }

  Stmt visit(const ir::For* loop) override {
    const Stmt body = mutate(loop->body);
    whole.substitute(loop->name, loop->min + loop->extent - 1);
    return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                         Halide::Partition::Auto, loop->device_api, body);
  }
};

// Tests the kernel's flags apart from the rest, so that they can move out of the loops.
Stmt when(const Expr& condition, Stmt body) {
  std::vector<Expr> flags;
  const Expr rest = ir::simplify(replace(condition, [&](const Expr& part) -> Expr {
    if (part.as<ir::And>() != nullptr) return {};
    const auto* negation = part.as<ir::Not>();
    if ((negation != nullptr ? negation->a : part).as<ir::Variable>() == nullptr) return part;
    flags.push_back(part);
    return ir::const_true();
  }));
  body = ir::IfThenElse::make(rest, body);
  for (const Expr& flag : flags) body = ir::IfThenElse::make(flag, body);
  return body;
}

class MaskLowering : public ir::IRMutator {
 public:
  // Elsewhere LLVM would expand a masked access into a branch for each lane.
  explicit MaskLowering(const Halide::Target& target)
      : has_masks_(target.has_feature(Halide::Target::AVX512_Skylake)) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    Stmt careful = IRMutator::visit(loop);
    if (loop->partition_policy != Halide::Partition::Never) return careful;
    InteriorLoop interior;
    const Stmt plain = mutate(interior.mutate(Stmt(loop)));
    if (interior.whole.empty()) return careful;
    return ir::IfThenElse::make(interior.whole.all(), plain, careful);
  }

  Stmt visit(const ir::Store* original) override {
    const std::optional<MaskedStore> masked = as_masked_store(*original);
    const Expr value = masked ? masked->value : original->value;
    const Expr index = masked ? masked->index : original->index;

    Wholeness whole;
    if (masked) whole.require_last_lane(masked->inside);
    Stmt plain = store(*original, index, without_masks(value, whole), original->predicate);
    if (whole.empty()) return plain;
    if (index.type().is_scalar()) return when(whole.all(), plain);
    Stmt careful = at_edge(*original, index, value, masked ? masked->inside : Expr());
    if (masked) careful = ir::IfThenElse::make(lane_of(masked->inside, 0), careful);
    return ir::IfThenElse::make(whole.all(), plain, careful);
  }

  Stmt at_edge(const ir::Store& original, const Expr& index, const Expr& value,
               const Expr& inside) const {
    std::vector<Scratch> scratches;
    std::vector<Stmt> steps;
    const Expr careful_value = replace(value, [&](const Expr& part) {
      const std::optional<MaskedLoad> input = as_masked_load(part);
      if (!input) return Expr();
      if (part.type().is_scalar()) return load(*input, input->index, input->inside);
      const Expr zero = ir::make_zero(part.type());
      if (has_masks_) {
        // Even with no lanes, a masked load from an unmapped page takes hundreds of cycles.
        return either(lane_of(input->inside, 0),
                      select(input->inside, load(*input, input->index, input->inside), zero), zero);
      }
      const Scratch& scratch = scratches.emplace_back(part.type());
      steps.push_back(scratch.write(scratch.whole(), zero));
      const Stmt copy = for_each_lane(input->inside, [&](const Expr& lane) {
        const Expr from = dense_base(input->index) + lane;
        return scratch.write(lane, load(*input, from, ir::const_true()));
      });
      steps.push_back(ir::IfThenElse::make(lane_of(input->inside, 0), copy));
      return scratch.read(scratch.whole());
    });

    if (!inside.defined()) {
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

Stmt lower_masks(const Stmt& stmt, const Halide::Target& target) {
  return MaskLowering(target).mutate(stmt);
}

}  // namespace hq::gen
