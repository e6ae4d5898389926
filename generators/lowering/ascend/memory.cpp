#include "lowering/ascend/memory.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "lowering/ascend/chip.h"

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

Type transfer_type(Type type) { return type.bits() == 8 ? Halide::UInt(8) : lane_type(type); }

Op narrowing(const Tile& lanes, Type type) {
  return {.code = type == lanes.type ? Code::kMove : Code::kConvert,
          .result = Tile{.type = type, .columns = lanes.count()},
          .operands = {lanes}};
}

}  // namespace

Type lane_type(Type type) {
  if (type.is_bool()) return kMaskByte;
  if (type.is_float()) return kFloatLane;
  return type.bits() <= 16 ? kShortLane : kIntLane;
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
    return builder_.spread(source, width);
  }
  const auto stride = static_cast<int>(lane_stride(index, shape));
  if (stride < 2 || !std::has_single_bit(static_cast<unsigned>(stride))) {
    return view(stage, index, shape);
  }
  const Expr first = first_element(index);
  const std::optional<int64_t> phase = ir::as_const_int(ir::simplify(first % stride));
  if (!phase) refuse("a strided read must start at a fixed lane", index);
  const auto lane = static_cast<int>(*phase);
  const Tile source = view(stage, first - lane + kColumn, {1, shape.count() * stride});
  if (stride < source.lanes_per_block() || shape.count() % kTransposedRows != 0) {
    return builder_.pick(source, stride, lane);
  }
  return row_of_transposed(source.shaped(shape.count(), stride), lane);
}

// One transposition serves all the phases, and costs a fraction of one pick.
Tile Memory::row_of_transposed(const Tile& source, int row) {
  const auto known = std::ranges::find_if(transposed_, [&](const std::pair<Tile, Tile>& entry) {
    const Tile& other = entry.second;
    return other.buffer == source.buffer && other.rows == source.rows &&
           other.columns == source.columns && ir::equal(other.offset, source.offset);
  });
  if (known == transposed_.end()) {
    transposed_.emplace_back(
        builder_.compute(Code::kTranspose, source.type, source.columns, source.rows, {source}),
        source);
    return row_of_transposed(source, row);
  }
  Tile lanes = known->first.shaped(1, source.rows);
  lanes.offset = row * lanes.bytes();
  return lanes;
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

// A byte's nibbles go to the halves of its lane, which are then read as two bytes.
Tile Memory::load_nibbles(const MaskedLoad& input, Shape shape) {
  const Transfer part = region(input.load->name, input.inside, input.index, shape);
  const Tile bytes =
      load_rows(halved(part, input.index), Halide::UInt(8), {shape.rows, shape.columns / 2});
  const Tile both = builder_.compute(
      Code::kOr, {bytes, builder_.compute(Code::kShiftLeft, {bytes}, Expr(int16_t{4}))});
  const Tile halves =
      builder_.compute(Code::kAnd, {both, builder_.fill(both.count(), Expr(int16_t{0x0F0F}))});
  return builder_.convert(kShortLane, halves.as(Halide::UInt(8)));
}

Tile Memory::load_rows(const Transfer& part, Type type, Shape shape) {
  Transfer whole = part;
  whole.rows = shape.rows;
  whole.columns = shape.columns;
  const auto load_into = [&](const Tile& tile) {
    builder_.branch(
        part.rows == shape.rows && part.columns == shape.columns,
        [&] { builder_.add({.code = Code::kLoad, .result = tile, .transfer = whole}); },
        [&] {
          builder_.add({.code = Code::kFill, .result = tile.as(kIntLane), .scalar = 0});
          builder_.add({.code = Code::kLoad, .result = tile, .transfer = part});
        });
  };
  const Tile tile = double_buffers_.receive(Pipe::kLoad, transfer_type(type), shape.rows,
                                            shape.columns, load_into);
  return type.bits() == 8 ? builder_.convert(kShortLane, tile.as(type)) : tile;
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
  const Type stored = lane_type(bits);
  const Expr zero = ir::make_zero(stored);
  const Expr value = at_lane(either(input.inside, Halide::cast(stored, element), zero),
                             lane / shape.columns, lane % shape.columns);
  const auto gather_into = [&](const Tile& tile) {
    builder_.branch(
        at_lane(input.inside, 0, 0),
        [&] { builder_.add({.code = Code::kGather, .result = tile, .scalar = value}); },
        [&] { builder_.add({.code = Code::kFill, .result = tile, .scalar = zero}); });
  };
  return double_buffers_.receive(Pipe::kScalar, stored, 1, shape.count(), gather_into)
      .as(lane_type(input.type));
}

void Memory::store(Transfer transfer, const Expr& index, Type type, const Tile& value,
                   Shape shape) {
  // A byte's lane must hold a number of its own type, since a conversion saturates.
  const Type narrow = type.bits() == 8 ? type : value.type;
  Op last = narrowing(value, narrow);
  int rows = shape.rows;
  if (is_dense(index, kColumn)) {
    transfer.row_stride = stride_along(index, kRow);
  } else if (shape.rows == 1 || shape.columns == 1) {
    // Each lane becomes a row of its own, and its low bytes are that row's first element.
    const Tile column = Builder::in_whole_blocks(value);
    rows = column.rows;
    last = {.code = Code::kRowExpand,
            .result = Tile{.type = value.type, .rows = rows, .columns = value.lanes_per_block()},
            .operands = {column}};
    transfer.row_stride = stride_along(index, shape.rows > 1 ? kRow : kColumn);
    if (shape.rows == 1) transfer.rows = transfer.columns;
    transfer.columns = 1;
  } else if (is_dense(index, kRow)) {
    rows = shape.columns;
    last = {.code = Code::kTranspose,
            .result = Tile{.type = narrow, .rows = rows, .columns = shape.rows},
            .operands = {builder_.convert(narrow, value).shaped(shape.rows, shape.columns)}};
    transfer.row_stride = stride_along(index, kColumn);
    std::swap(transfer.rows, transfer.columns);
  } else {
    refuse("a store of a whole tile must be dense along its columns or its rows", index);
  }
  double_buffers_.send(std::move(last), transfer_type(type), rows, std::move(transfer));
}

// Two lanes are read as one word, whose low byte then takes both nibbles.
void Memory::store_nibbles(Transfer transfer, const Expr& index, const Tile& value, Shape shape) {
  const auto masked = [&](const Tile& tile, const Expr& mask) {
    return builder_.compute(Code::kAnd, {tile, builder_.fill(tile.count(), mask)});
  };
  const Tile words = masked(builder_.convert(kShortLane, value).as(kIntLane), 0x000F000F);
  const Tile both =
      builder_.compute(Code::kOr, {words, builder_.compute(Code::kShiftRight, {words}, 12)});
  double_buffers_.send(narrowing(builder_.convert(kShortLane, both), Halide::UInt(8)),
                       Halide::UInt(8), shape.rows, halved(std::move(transfer), index));
}

}  // namespace hq::gen::ascend
