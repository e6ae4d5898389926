#include "lowering/ascend/memory.h"

#include <utility>

namespace hq::gen::ascend {
namespace {

constexpr int kMostSegments = 8;  // In a row of a tile.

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

// If each run of some columns has the same index, their count, and the index by runs.
std::pair<int, Expr> as_segments(const Expr& index) {
  int width = 1;
  Expr by_segment = replace(index, [&](const Expr& part) -> Expr {
    const auto* division = part.as<ir::Div>();
    if (division == nullptr || !ir::equal(division->a, kColumn)) return {};
    width = static_cast<int>(ir::as_const_int(division->b).value_or(1));
    return width > 1 ? kColumn : Expr();
  });
  return {width, by_segment};
}

// The bytes that hold these nibbles.
Transfer halved(Transfer transfer, const Expr& index) {
  if (!is_dense(index, kColumn)) refuse("nibbles must be dense along their columns", index);
  transfer.index = transfer.index / 2;
  transfer.row_stride = stride_along(index, kRow) / 2;
  transfer.columns = transfer.columns / 2;
  return transfer;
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

Expr Memory::simplify_indices(const Expr& value, Shape whole) const {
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
  Expr result = value;
  if (const ir::Call* store = as_marker(value, kStoreIf); store && store->args.size() > 2) {
    result = store_if_at(store->args[0], replace(store->args[2], first_quotient), store->args[1]);
  }
  return replace(result, [&](const Expr& part) -> Expr {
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
  if (const auto [width, by_segment] = as_segments(index); width > 1) {
    const Tile source = view(stage, by_segment, {shape.rows, shape.columns / width});
    return builder_.compute(Code::kRowExpand, source.type, source.count(), width,
                            {source.shaped(source.count(), 1)});
  }
  const auto stride = static_cast<int>(lane_stride(index, shape));
  if (stride != 2 && stride != 4 && stride != 8) return view(stage, index, shape);
  const Expr first = first_element(index);
  const std::optional<int64_t> phase = ir::as_const_int(ir::simplify(first % stride));
  if (!phase) refuse("a strided read must start at a fixed lane", index);
  const auto lane = static_cast<int>(*phase);
  return pick(view(stage, first - lane + kColumn, {1, shape.count() * stride}), stride, lane);
}

// The instruction takes every second or every fourth lane.
Tile Memory::pick(const Tile& source, int stride, int phase) {
  if (stride > 4) return pick(pick(source, 4, phase % 4), stride / 4, phase / 4);
  return builder_.compute(Code::kPick, source.type, 1, source.count() / stride,
                          {source.shaped(1, source.count())}, phase);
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
  return load_rows(part, input.type, shape);
}

// A byte's nibbles go to the halves of its lane, which are then read as two lanes.
Tile Memory::load_nibbles(const MaskedLoad& input, Shape shape) {
  const Transfer part = region(input.load->name, input.inside, input.index, shape);
  const Tile bytes =
      load_rows(halved(part, input.index), Halide::UInt(8), {shape.rows, shape.columns / 2});
  const Tile both =
      builder_.compute(Code::kOr, {bytes, builder_.compute(Code::kShiftLeft, {bytes}, 12)});
  const Tile halves = builder_.compute(Code::kAnd, {both, builder_.fill(both.count(), 0x000F000F)});
  return builder_.convert(kIntLane, halves.as(Halide::Int(16)));
}

Tile Memory::load_rows(const Transfer& part, Type type, Shape shape) {
  Transfer whole = part;
  whole.rows = shape.rows;
  whole.columns = shape.columns;

  const Tile tile = builder_.program().new_tile(transfer_type(type), shape.rows, shape.columns);
  builder_.branch(
      part.rows == shape.rows && part.columns == shape.columns,
      [&] { builder_.add({.code = Code::kLoad, .result = tile, .transfer = whole}); },
      [&] {
        builder_.add({.code = Code::kFill, .result = tile.as(kIntLane), .scalar = 0});
        builder_.add({.code = Code::kLoad, .result = tile, .transfer = part});
      });
  return widen(tile.as(tile.type), type);
}

// The transfer engine moves rows. A small tensor may have any strides, packed bytes or repeating
// channels, so the scalar unit fetches its one element for each row, column or segment.
Tile Memory::gather(const MaskedLoad& input, Shape shape) {
  if (shape.rows > 1 && shape.columns > kMostSegments) {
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
        builder_.add({.code = Code::kGather,
                      .result = tile,
                      .scalar = at_lane(value, lane / shape.columns, lane % shape.columns)});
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

void Memory::store_nibbles(Transfer transfer, const Expr& index, const Tile& value, Shape shape) {
  const Tile high = builder_.compute(Code::kShiftLeft, {pick(value, 2, 1)}, 4);
  const Tile both = builder_.compute(Code::kOr, {pick(value, 2, 0), high});
  const Tile bytes = builder_.compute(Code::kAnd, {both, builder_.fill(both.count(), 0xFF)});
  builder_.add({.code = Code::kStore,
                .operands = {narrow(bytes, Halide::UInt(8)).shaped(shape.rows, shape.columns / 2)},
                .transfer = halved(std::move(transfer), index)});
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
