// Vectors on a GPU. The algorithms work on elements, but memory is fast only in words of up to 128
// bits, so each vector access becomes words, and the arithmetic between them becomes scalar.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/common/markers.h"
#include "lowering/common/passes.h"
#include "lowering/cuda/ptx.h"
#include "lowering/cuda/scalarize.h"
#include "lowering/cuda/words.h"

namespace hq::gen {
namespace {

using Halide::Type;
using ir::Stmt;
using Lanes = Scalarizer::Lanes;

Expr load_element(const ir::Load& like, Type type, const Expr& index) {
  return ir::Load::make(type.element_of(), like.name, index, like.image, like.param,
                        ir::const_true(), {});
}

Stmt store_element(const ir::Store& like, const Expr& index, const Expr& value) {
  const auto [rest, constant] = split_off_constant(index);
  return ir::Store::make(like.name, value, rest + ir::make_const(index.type(), constant),
                         like.param, ir::const_true(), {});
}

bool is_widened(const Expr& factor) {
  const auto* widening = factor.as<ir::Cast>();
  return widening != nullptr && factor.type() == Halide::Int(64) &&
         widening->value.type() == Halide::Int(32);
}

// A coordinate times a stride is one instruction. LLVM takes four if it learns that only one may be
// negative, or has widened either in an earlier basic block.
Expr with_wide_products(const Expr& index) {
  return replace(index, [](const Expr& part) -> Expr {
    const auto* product = part.as<ir::Mul>();
    if (product == nullptr || !is_widened(product->a) || !is_widened(product->b)) return {};
    return wide_product(product->a, product->b);
  });
}

// A branch that lanes share has to be taken once for all. If each lane's store had a copy of it,
// LLVM would find them cheap, and compute both sides.
Lets name_vector_choices(Lanes& values) {
  Lets lets;
  std::map<Expr, Expr, Halide::ExprCompare> names;
  for (Expr& value : values) {
    value = replace(value, [&](const Expr& part) {
      if (part.type().is_scalar() || !ir::Call::as_intrinsic(part, {ir::Call::if_then_else})) {
        return Expr();
      }
      Expr& name = names[part];
      if (!name.defined()) {
        name = ir::Variable::make(part.type(), lets.emplace_back(ir::unique_name('c'), part).first);
      }
      return name;
    });
  }
  return lets;
}

class VectorLowering : public ir::IRMutator {
 public:
  VectorLowering(bool aligned, bool early_addresses)
      : aligned_(aligned), early_addresses_(early_addresses) {}

 private:
  using IRMutator::visit;

  // The loads of a straight run of code are all issued before the first is used: a thread with one
  // load in flight at a time cannot keep the memory busy.
  Stmt with_loads_first(const Stmt& stmt) {
    if (!stmt.defined()) return stmt;
    if (const auto* let = stmt.as<ir::LetStmt>()) {
      if (hides_factor(*let))
        return with_loads_first(ir::substitute(let->name, let->value, let->body));
      return ir::LetStmt::make(let->name, scalar(ir::substitute_in_all_lets(let->value)),
                               with_loads_first(let->body));
    }
    const ir::ScopedValue<Lets> outer(loads_, {});
    const ir::ScopedValue<Expr> outer_mask(tested_mask_, mask_of_lone_store(stmt));
    const Stmt body = mutate(stmt);
    Stmt result = with_lets(loads_, body);
    return tested_mask_.defined() ? ir::IfThenElse::make(tested_mask_, result) : result;
  }

  // One test around it will do for the loads that have the same mask.
  Expr mask_of_lone_store(const Stmt& stmt) const {
    const auto* store = stmt.as<ir::Store>();
    const auto masked = store != nullptr && aligned_ ? as_masked_store(*store) : std::nullopt;
    return masked ? lane_of(masked->inside, 0) : Expr();
  }

  Expr issue(const Expr& load) {
    auto known = std::ranges::find_if(
        loads_, [&](const auto& other) { return ir::graph_equal(other.second, load); });
    if (known == loads_.end()) known = loads_.emplace(known, ir::unique_name("loaded"), load);
    return ir::Variable::make(load.type(), known->first);
  }

  Expr place_of_masked(const Expr& index) {
    return early_addresses_ ? issue(with_wide_products(index)) : index;
  }

  Words::Start start_of_masked(const Words& words, const Expr& index) {
    const auto [rest, constant] = words.start(dense_base(index));
    return {place_of_masked(rest), constant};
  }

  Stmt visit(const ir::For* loop) override {
    return with_body(*loop, with_loads_first(loop->body));
  }

  // From with_wide_products().
  bool hides_factor(const ir::LetStmt& let) const {
    return early_addresses_ && is_widened(let.value);
  }

  Stmt visit(const ir::LetStmt* let) override {
    if (hides_factor(*let)) return mutate(ir::substitute(let->name, let->value, let->body));
    const Stmt body = mutate(let->body);
    const Expr value = scalar(ir::substitute_in_all_lets(let->value));
    for (auto& load : loads_) load.second = ir::graph_substitute(let->name, value, load.second);
    return ir::LetStmt::make(let->name, value, body);
  }

  Stmt visit(const ir::Allocate* allocate) override {
    if (allocate->memory_type == Halide::MemoryType::GPUShared) shared_.insert(allocate->name);
    return IRMutator::visit(allocate);
  }

  Stmt visit(const ir::IfThenElse* branch) override {
    return ir::IfThenElse::make(branch->condition, with_loads_first(branch->then_case),
                                with_loads_first(branch->else_case));
  }

  // Around the store, since common subexpressions would leave a branch within its value.
  Stmt for_whole_vector(const ir::Store& store, const ir::Call& choice) {
    Expr any = ir::const_false();
    for (const Expr& lane : lanes(choice.args[0])) any = any || lane;
    const auto side = [&](const Expr& chosen) {
      return mutate(with_value(store, with_result(store.value, choice, chosen)));
    };
    return ir::IfThenElse::make(any, side(choice.args[1]), side(choice.args[2]));
  }

  Stmt visit(const ir::Store* store) override {
    if (const ir::Call* choice = find_marker(store->value, kSelectForVector)) {
      return for_whole_vector(*store, *choice);
    }
    if (!ir::is_const_one(store->predicate)) refuse("a predicated store", store->predicate);
    const std::optional<MaskedStore> masked = as_masked_store(*store);
    Lanes values = lanes(masked ? masked->value : store->value);
    const Type type = values[0].type().with_lanes(static_cast<int>(values.size()));
    const Expr index = masked ? masked->index : store->index;

    const auto by_words = [&] {
      const Words words(type);
      const Words::Start start =
          masked ? start_of_masked(words, index) : words.start(dense_base(index));
      std::vector<Stmt> stores(words.count());
      for (int word = 0; word < words.count(); word++) {
        stores[word] = words.store(*store, start, word, values);
      }
      return ir::Block::make(stores);
    };
    const auto by_elements = [&] {
      std::vector<Stmt> stores(type.lanes());
      for (int lane = 0; lane < type.lanes(); lane++) {
        const Expr place = lane_of(index, lane);
        const bool is_scale = masked && type.is_scalar() && early_addresses_;
        stores[lane] =
            store_element(*store, is_scale ? with_wide_products(place) : place, values[lane]);
        if (masked)
          stores[lane] = ir::IfThenElse::make(lane_of(masked->inside, lane), stores[lane]);
      }
      return ir::Block::make(stores);
    };

    const bool goes_whole =
        masked ? goes_by_words(masked->inside, type) : is_aligned_shared(*store, type);
    const Lets choices = name_vector_choices(values);
    Stmt result = with_lets(choices, goes_whole ? by_words() : by_elements());
    return masked ? ir::IfThenElse::make(lane_of(masked->inside, 0), result) : result;
  }

  Lanes lanes(const Expr& value) {
    return Scalarizer([this](const Expr& part) { return load_lanes(part); }).lanes(value);
  }

  Expr scalar(const Expr& value) { return value.type().is_handle() ? value : lanes(value)[0]; }

  Lanes load_lanes(const Expr& expr) {
    if (const std::optional<MaskedLoad> masked = as_masked_load(expr)) return input_lanes(*masked);
    const auto* load = expr.as<ir::Load>();
    if (load == nullptr) return {};
    if (!ir::is_const_one(load->predicate)) refuse("a predicated load", expr);
    Lanes result;
    if (is_aligned_shared(*load, load->type)) {
      const Words words(load->type);
      for (int word = 0; word < words.count(); word++) {
        words.unpack(words.load(*load, words.start(dense_base(load->index)), word), result);
      }
    } else {
      for (const Expr& index : lanes(load->index))
        result.push_back(load_element(*load, load->type, index));
    }
    return result;
  }

  Lanes input_lanes(const MaskedLoad& masked) {
    const Type type = masked.type;
    const auto issue_if = [&](int lane, const Expr& load) {
      const Expr mask = lane_of(masked.inside, lane);
      if (tested_mask_.defined() && ir::graph_equal(mask, tested_mask_)) return issue(load);
      return issue(either(mask, load, ir::make_zero(load.type())));
    };
    Lanes result;
    if (goes_by_words(masked.inside, type)) {
      const Words words(type);
      const Words::Start start = start_of_masked(words, masked.index);
      for (int word = 0; word < words.count(); word++) {
        words.unpack(issue_if(0, words.load(*masked.load, start, word)), result);
      }
    } else if (type.is_scalar()) {
      result.push_back(
          issue_if(0, load_element(*masked.load, type, place_of_masked(masked.index))));
    } else {
      for (int lane = 0; lane < type.lanes(); lane++) {
        result.push_back(
            issue_if(lane, load_element(*masked.load, type, lane_of(masked.index, lane))));
      }
    }
    return result;
  }

  bool goes_by_words(const Expr& inside, Type type) const {
    return Words::fit(type) && (aligned_ || ir::is_const_one(inside));
  }

  template <typename Access>
  bool is_aligned_shared(const Access& access, Type type) const {
    if (!shared_.contains(access.name) || !Words::fit(type)) return false;
    const int lanes = Words(type).lanes();
    return dense_base(access.index).defined() && access.alignment.modulus % lanes == 0 &&
           access.alignment.remainder % lanes == 0;
  }

  bool aligned_;
  bool early_addresses_;
  Lets loads_;
  Expr tested_mask_;
  std::set<std::string> shared_;
};

}  // namespace

Stmt lower_vectors(const Stmt& kernel, bool aligned, bool early_addresses) {
  return VectorLowering(aligned, early_addresses).mutate(kernel);
}

}  // namespace hq::gen
