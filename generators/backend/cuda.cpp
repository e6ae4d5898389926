// Vectors on a GPU. The algorithms work on elements, but memory is fast only in words of up to 128
// bits, so each vector access becomes words, and the arithmetic between them becomes scalar.
#include <algorithm>
#include <bit>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

#include "backend/backends.h"
#include "backend/ir.h"
#include "backend/markers.h"
#include "backend/ptx.h"
#include "backend/scalarize.h"

namespace hq::gen {
namespace {

using Halide::cast;
using Halide::Type;
using ir::Stmt;
using Lanes = Scalarizer::Lanes;

// How a dense vector divides into accesses of 32, 64 or 128 bits.
class Words {
 public:
  explicit Words(Type vector)
      : element_(vector.element_of()),
        lanes_(std::min(vector.lanes(), 128 / vector.bits())),
        count_(vector.lanes() / lanes_) {}

  static bool fit(Type vector) {
    const int lanes = vector.lanes();
    return lanes > 1 && std::has_single_bit(static_cast<unsigned>(lanes)) &&
           lanes * vector.bits() >= 32;
  }

  int count() const { return count_; }
  int lanes() const { return lanes_; }

  Expr load(const ir::Load& like, const Expr& base, int word) const {
    return ir::Load::make(type(), like.name, index(base, word), like.image, like.param,
                          ir::const_true(type().lanes()), alignment());
  }

  Stmt store(const ir::Store& like, const Expr& base, int word, const Lanes& values) const {
    return ir::Store::make(like.name, pack(values, word), index(base, word), like.param,
                           ir::const_true(type().lanes()), alignment());
  }

  Expr pack(const Lanes& values, int word) const {
    std::vector<Expr> quarters(lanes_ / per_quarter());
    for (int lane = 0; lane < lanes_; lane++) {
      const Expr bits = reinterpret(Halide::UInt(element_.bits()), values[word * lanes_ + lane]);
      const Expr placed = cast<uint32_t>(bits) << shift(lane);
      Expr& quarter = quarters[lane / per_quarter()];
      quarter = quarter.defined() ? quarter | placed : placed;
    }
    if (quarters.size() == 1) return quarters[0];
    return reinterpret(type(), ir::Shuffle::make_concat(quarters));
  }

  void unpack(const Expr& word, Lanes& values) const {
    const Expr quarters = reinterpret(Halide::UInt(32, lanes_ / per_quarter()), word);
    Expr quarter;
    for (int lane = 0; lane < lanes_; lane++) {
      if (shift(lane) == 0) {
        quarter = opaque(quarters.type().is_scalar()
                             ? quarters
                             : ir::Shuffle::make_extract_element(quarters, lane / per_quarter()));
      }
      const Expr bits = cast(Halide::UInt(element_.bits()), quarter >> shift(lane));
      values.push_back(reinterpret(element_, bits));
    }
  }

 private:
  // Halide emits a 128-bit access only for four aligned 32-bit lanes.
  Type type() const {
    const int bits = lanes_ * element_.bits();
    return bits == 128 ? Halide::UInt(32, 4) : Halide::UInt(bits);
  }
  ir::ModulusRemainder alignment() const { return {type().lanes(), 0}; }
  int per_quarter() const { return 32 / element_.bits(); }
  int shift(int lane) const { return lane % per_quarter() * element_.bits(); }

  Expr index(const Expr& base, int word) const {
    auto [rest, constant] = split_off_constant(ir::simplify(base));
    if (constant % lanes_ != 0) std::tie(rest, constant) = std::pair(base, 0);
    const Expr whole =
        ir::simplify(rest / lanes_) + ir::make_const(base.type(), constant / lanes_ + word);
    return type().is_scalar() ? whole : ir::Ramp::make(whole * 4, ir::make_one(whole.type()), 4);
  }

  Type element_;
  int lanes_;
  int count_;
};

Expr load_element(const ir::Load& like, Type type, const Expr& index) {
  return ir::Load::make(type.element_of(), like.name, index, like.image, like.param,
                        ir::const_true(), {});
}

Stmt store_element(const ir::Store& like, const Expr& index, const Expr& value) {
  const auto [rest, constant] = split_off_constant(index);
  return ir::Store::make(like.name, value, rest + ir::make_const(index.type(), constant),
                         like.param, ir::const_true(), {});
}

class VectorLowering : public ir::IRMutator {
 public:
  explicit VectorLowering(bool aligned) : aligned_(aligned) {}

 private:
  using IRMutator::visit;
  using Loads = std::vector<std::pair<std::string, Expr>>;

  // The loads of a straight run of code are all issued before the first is used: a thread with one
  // load in flight at a time cannot keep the memory busy.
  Stmt with_loads_first(const Stmt& stmt) {
    if (!stmt.defined()) return stmt;
    if (const auto* let = stmt.as<ir::LetStmt>()) {
      return ir::LetStmt::make(let->name, scalar(ir::substitute_in_all_lets(let->value)),
                               with_loads_first(let->body));
    }
    const ir::ScopedValue<Loads> outer(loads_, {});
    const ir::ScopedValue<Expr> outer_mask(tested_mask_, mask_of_lone_store(stmt));
    Stmt result = mutate(stmt);
    for (const auto& [name, load] : std::views::reverse(loads_)) {
      result = ir::LetStmt::make(name, load, result);
    }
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

  Stmt visit(const ir::For* loop) override {
    return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                         loop->partition_policy, loop->device_api, with_loads_first(loop->body));
  }

  Stmt visit(const ir::LetStmt* let) override {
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

  Stmt visit(const ir::Store* store) override {
    if (!ir::is_const_one(store->predicate)) refuse("a predicated store", store->predicate);
    const std::optional<MaskedStore> masked = as_masked_store(*store);
    const Lanes values = lanes(masked ? masked->value : store->value);
    const Type type = values[0].type().with_lanes(static_cast<int>(values.size()));
    const Expr index = masked ? masked->index : store->index;

    const auto by_words = [&] {
      const Words words(type);
      std::vector<Stmt> stores(words.count());
      for (int word = 0; word < words.count(); word++) {
        stores[word] = words.store(*store, dense_base(index), word, values);
      }
      return ir::Block::make(stores);
    };
    const auto by_elements = [&] {
      std::vector<Stmt> stores(type.lanes());
      for (int lane = 0; lane < type.lanes(); lane++) {
        stores[lane] = store_element(*store, lane_of(index, lane), values[lane]);
        if (masked)
          stores[lane] = ir::IfThenElse::make(lane_of(masked->inside, lane), stores[lane]);
      }
      return ir::Block::make(stores);
    };

    if (!masked) return is_aligned_shared(*store, type) ? by_words() : by_elements();
    if (!goes_by_words(masked->inside, type)) return by_elements();
    return ir::IfThenElse::make(lane_of(masked->inside, 0), by_words());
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
        words.unpack(words.load(*load, dense_base(load->index), word), result);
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
      for (int word = 0; word < words.count(); word++) {
        words.unpack(issue_if(0, words.load(*masked.load, dense_base(masked.index), word)), result);
      }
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
  Loads loads_;
  Expr tested_mask_;
  std::set<std::string> shared_;
};

// A grid has at most 65,535 rows, so a taller one is cut into layers, which share the third
// dimension with the batch. The last layer may overhang: every access is masked.
Stmt fold_tall_grid(const ir::For& batch) {
  std::vector<std::pair<std::string, Expr>> lets;
  Stmt inner = batch.body;
  while (const auto* let = inner.as<ir::LetStmt>()) {
    lets.emplace_back(let->name, let->value);
    inner = let->body;
  }
  const auto* rows = inner.as<ir::For>();
  if (rows == nullptr || !ir::ends_with(rows->name, ir::gpu_block_name(1))) {
    refuse("a grid needs three dimensions", batch.extent);
  }
  const auto variable = [](const std::string& name) {
    return ir::Variable::make(Halide::Int(32), name);
  };
  const Expr layer_bits = variable("layer_bits");
  const Expr layer_rows = variable("layer_rows");
  const Expr layer = variable(batch.name) & ((1 << cast<uint32_t>(layer_bits)) - 1);

  Stmt body = rows->body;
  for (const auto& [name, value] : std::views::reverse(lets)) {
    body = ir::LetStmt::make(name, value, body);
  }
  body = ir::substitute({{rows->name, layer * layer_rows + variable(rows->name)},
                         {batch.name, variable(batch.name) >> cast<uint32_t>(layer_bits)}},
                        body);
  body = ir::For::make(rows->name, 0, layer_rows, rows->for_type, rows->partition_policy,
                       rows->device_api, body);
  body = ir::For::make(batch.name, 0, batch.extent << cast<uint32_t>(layer_bits), batch.for_type,
                       batch.partition_policy, batch.device_api, body);
  body =
      ir::LetStmt::make("layer_rows", ((rows->extent - 1) >> cast<uint32_t>(layer_bits)) + 1, body);
  return ir::LetStmt::make("layer_bits", 32 - count_leading_zeros((rows->extent - 1) / 65535),
                           body);
}

class KernelLowering : public ir::IRMutator {
 public:
  KernelLowering(Expr vectors_are_aligned, GpuChoices choices)
      : aligned_(std::move(vectors_are_aligned)), choices_(std::move(choices)) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    if (!ir::is_gpu(loop->for_type)) return IRMutator::visit(loop);
    const auto& [registers, rows, block] = choices_;
    Stmt kernel = block ? add_block_prefetch(loop, *block) : Stmt(loop);
    kernel = hoist_choices(isolate_stores(fold_tall_grid(*kernel.as<ir::For>())));
    if (rows) kernel = add_row_prefetch(kernel, *rows);
    if (aligned_.defined()) kernel = add_interior_versions(kernel, aligned_);
    kernel = VectorLowering(!aligned_.defined()).mutate(kernel);
    kernel = prune_barriers(ir::common_subexpression_elimination(kernel));
    return rows ? bind_row_prefetch(kernel, *rows) : kernel;
  }

  Expr aligned_;
  GpuChoices choices_;
};

}  // namespace

Stmt lower_for_cuda(const Stmt& stmt, const Expr& vectors_are_aligned, const GpuChoices& choices) {
  const Expr limit =
      ir::Call::make(Halide::Int(32), kRegisterLimit, {choices.registers}, ir::Call::Extern);
  return ir::Block::make(ir::Evaluate::make(limit),
                         KernelLowering(vectors_are_aligned, choices).mutate(stmt));
}

}  // namespace hq::gen
