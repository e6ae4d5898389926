#include "lowering/ascend/memory.h"

#include <utility>

namespace hq::gen::ascend {
namespace {

// The s for which lane n, counted through the rows, is s * n past the first. 0 if there is none.
int64_t lane_stride(const Expr& index, Shape shape) {
  const auto constant = [&](const Expr& axis) {
    const Expr step = slope(index, axis);
    return step.defined() ? ir::as_const_int(step).value_or(0) : 0;
  };
  if (shape.count() == 1) return 1;
  const int64_t stride = constant(shape.columns > 1 ? kColumn : kRow);
  return shape.rows == 1 || constant(kRow) == stride * shape.columns ? stride : 0;
}

bool is_dense(const Expr& index, const Expr& axis) {
  const Expr step = slope(index, axis);
  return step.defined() && ir::is_const_one(step);
}

Expr stride_along(const Expr& index, const Expr& axis) {
  Expr step = slope(index, axis);
  if (!step.defined()) refuse("a tile's rows must be evenly spaced in their tensor", index);
  return step;
}

// The chips convert no unsigned 16-bit integers, and no signed 8-bit ones from 32 bits.
Type transfer_type(Type type) {
  if (type.bits() == 32) return lane_type(type);
  return type.bits() == 16 ? Halide::Int(16) : Halide::UInt(8);
}

}  // namespace

Type lane_type(Type type) {
  if (type.is_bool()) return kMaskByte;
  return type.is_float() ? kFloatLane : kIntLane;
}

void Memory::allocate(const ir::Allocate& stage) {
  const int32_t elements = stage.constant_allocation_size();
  if (elements == 0) refuse("a stage in the unified buffer must have a fixed size", stage.name);
  if (stage.type.is_bool()) refuse("a stage cannot hold booleans", stage.name);
  stages_[stage.name] = builder_.program().new_tile(lane_type(stage.type), 1, elements, stage.name);
}

void Memory::define(const std::string& name, const Expr& value) {
  lets_[name] = ir::substitute(lets_, value);
}

void Memory::count_to(const std::string& loop, const Expr& extent) {
  if (const std::optional<int64_t> count = ir::as_const_int(extent)) extents_[loop] = *count;
}

Expr Memory::simplify_reads(const Expr& value, Shape whole) const {
  std::map<std::string, int64_t> extents = extents_;
  extents[kRow.as<ir::Variable>()->name] = whole.rows;
  extents[kColumn.as<ir::Variable>()->name] = whole.columns;
  // The quotient at the first lane of the first iteration, if it never reaches the next one.
  const auto first_quotient = [&](const Expr& part) -> Expr {
    const auto* division = part.as<ir::Div>();
    if (division == nullptr) return {};
    Expr first = ir::substitute(lets_, division->a);
    Expr growth = Halide::cast<int64_t>(0);
    for (const auto& [name, extent] : extents) {
      const Expr step = slope(first, ir::Variable::make(kIntLane, name));
      if (!step.defined() || ir::as_const_int(step).value_or(-1) < 0) return {};
      growth += step * Expr(extent - 1);
      first = ir::substitute(name, 0, first);
    }
    const Expr rest = ir::simplify(ir::simplify(first) % division->b);
    return ir::can_prove(rest + growth < division->b) ? first / division->b : Expr();
  };
  return replace(value, [&](const Expr& part) -> Expr {
    const auto* read = part.as<ir::Load>();
    if (read == nullptr || !is_stage(read->name)) return {};
    return ir::Load::make(read->type, read->name, replace(read->index, first_quotient), {}, {},
                          read->predicate, {});
  });
}

Expr Memory::first_element(const Expr& index) const {
  return ir::simplify(Halide::cast<int>(ir::substitute(lets_, at_lane(index, 0, 0))));
}

Tile Memory::view(const std::string& stage, const Expr& index, Shape shape) const {
  if (lane_stride(index, shape) != 1) refuse("a tile must be dense in stage " + stage, index);
  Tile tile = stages_.at(stage).shaped(1, shape.count());
  tile.offset = ir::simplify(first_element(index) * tile.type.bytes());
  return tile;
}

Tile Memory::read(const std::string& stage, const Expr& index, Shape shape) {
  const auto stride = static_cast<int>(lane_stride(index, shape));
  if (stride != 2 && stride != 4) return view(stage, index, shape);
  const Expr first = first_element(index);
  const Expr phase = ir::simplify(first % stride);
  if (!ir::is_const(phase)) refuse("a strided read must start at a fixed lane", index);
  const Tile source = view(stage, first - phase + kColumn, {1, shape.count() * stride});
  return builder_.compute(Code::kPick, source.type, 1, shape.count(), {source}, phase);
}

Transfer Memory::region(const std::string& tensor, const Expr& inside, const Expr& index,
                        Shape shape) {
  return {.tensor = tensor,
          .index = ir::simplify(at_lane(index, 0, 0)),
          .row_stride = {},
          .rows = builder_.bind("rows", lanes_inside(inside, kRow, shape.rows)),
          .columns = builder_.bind("columns", lanes_inside(inside, kColumn, shape.columns))};
}

Tile Memory::load(const MaskedLoad& input, Shape shape) {
  if (!is_dense(input.index, kColumn)) return gather(input, shape);
  Transfer part = region(input.load->name, input.inside, input.index, shape);
  part.row_stride = stride_along(input.index, kRow);
  Transfer whole = part;
  whole.rows = shape.rows;
  whole.columns = shape.columns;

  const Tile tile =
      builder_.program().new_tile(transfer_type(input.type), shape.rows, shape.columns);
  builder_.branch(
      part.rows == shape.rows && part.columns == shape.columns,
      [&] { builder_.add({.code = Code::kLoad, .result = tile, .transfer = whole}); },
      [&] {
        builder_.add({.code = Code::kFill, .result = tile.as(kIntLane), .scalar = 0});
        builder_.add({.code = Code::kLoad, .result = tile, .transfer = part});
      });
  return widen(tile.as(tile.type), input.type);
}

// The transfer engine moves rows. A small tensor may have any strides, packed bytes or repeating
// channels, so the scalar unit fetches its one element for each row or column.
Tile Memory::gather(const MaskedLoad& input, Shape shape) {
  if (shape.rows > 1 && shape.columns > 1) {
    refuse("a load of a whole tile must be dense along its columns", input.index);
  }
  const Type bits = input.type.is_float() ? kIntLane : input.type;
  const Expr element =
      ir::Load::make(bits, input.load->name, input.index, {}, {}, ir::const_true(), {});
  const Expr lane = ir::Variable::make(kIntLane, kLane);
  const Expr value = either(input.inside, Halide::cast(kIntLane, element), 0);

  const Tile tile = builder_.program().new_tile(kIntLane, 1, shape.count());
  builder_.branch(
      at_lane(input.inside, 0, 0),
      [&] {
        builder_.add({.code = Code::kGather, .result = tile, .scalar = at_lane(value, lane, lane)});
      },
      [&] { builder_.add({.code = Code::kFill, .result = tile, .scalar = 0}); });
  return tile.as(lane_type(input.type));
}

void Memory::store(Transfer transfer, const Expr& index, Type type, const Tile& value,
                   Shape shape) {
  Tile tile;
  if (is_dense(index, kColumn)) {
    tile = narrow(value, type).shaped(shape.rows, shape.columns);
    transfer.row_stride = stride_along(index, kRow);
  } else if (shape.rows == 1 || shape.columns == 1) {
    // Each lane becomes a row of its own, and its low bytes are that row's first element.
    const int lanes = shape.count();
    const Tile rows = builder_.compute(Code::kRowExpand, value.type, lanes,
                                       kBlockBytes / value.type.bytes(), {value.shaped(lanes, 1)});
    tile = rows.as(transfer_type(type)).shaped(lanes, kBlockBytes / type.bytes());
    transfer.row_stride = stride_along(index, shape.rows > 1 ? kRow : kColumn);
    if (shape.rows == 1) transfer.rows = transfer.columns;
    transfer.columns = 1;
  } else if (is_dense(index, kRow)) {
    const Tile source = narrow(value, type).shaped(shape.rows, shape.columns);
    tile = builder_.compute(Code::kTranspose, source.type, shape.columns, shape.rows, {source})
               .shaped(shape.columns, shape.rows);
    transfer.row_stride = stride_along(index, kColumn);
    std::swap(transfer.rows, transfer.columns);
  } else {
    refuse("a store of a whole tile must be dense along its columns or its rows", index);
  }
  builder_.add({.code = Code::kStore, .operands = {tile}, .transfer = std::move(transfer)});
}

Tile Memory::widen(const Tile& tile, Type type) {
  if (type.bits() == 32) return tile;
  if (type == Halide::Int(8)) return builder_.convert(kIntLane, tile.as(type));
  Tile lanes = builder_.convert(kIntLane, tile);
  if (type == tile.type) return lanes;
  return builder_.compute(Code::kAnd, {lanes, builder_.fill(lanes.count(), 0xFFFF)});
}

// Conversions may saturate, so each lane is first given the value that its low bits will have.
Tile Memory::narrow(const Tile& tile, Type type) {
  const Type stored = transfer_type(type);
  if (type.bits() == 32 || type == stored) return builder_.convert(stored, tile);
  const int spare = 32 - type.bits();
  const Tile high = builder_.compute(Code::kShiftLeft, {tile}, spare);
  const Tile low = builder_.compute(Code::kShiftRight, {high.as(stored.with_bits(32))}, spare);
  return builder_.convert(stored, low.as(kIntLane));
}

}  // namespace hq::gen::ascend
