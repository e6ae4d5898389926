// Schedules for x86. A kernel runs on one thread: the runtime shares out the work.
#include <algorithm>
#include <bit>

#include "numerics/sum.h"
#include "schedules/schedule.h"

namespace hq::gen {
namespace {

using Halide::MemoryType;
using Halide::RDom;
using Halide::Var;

constexpr auto kWhole = Halide::TailStrategy::RoundUp;

// In elements. The hardware's own prefetching stops at every page.
constexpr int kStreamAhead = 2048;

const Var lane("lane"), vector("vector"), group("group"), member("member"), tile("tile");

Func magnitudes(const Func& bits) {
  Func result("magnitudes");
  result(i, b, y, z) = magnitude(bits(i, b, y, z));
  return result;
}

class X86Schedule : public Schedule {
 public:
  explicit X86Schedule(const ScheduleRequest& request)
      : space_(request.space),
        lanes_(request.target.has_feature(Halide::Target::AVX2) ? 32 : 16),
        float_lanes_(request.target.natural_vector_size<float>()) {
    const int max_width = request.size_class.max_width;
    if (max_width > 0) lanes_ = std::min(lanes_, max_width);
    space_.width = max_width > 0 ? max_width : round_up(space_.width, lanes_);
  }

  std::vector<Prefetch> prefetches() const override { return prefetches_; }

 protected:
  void prefetch_inputs(const Stages& stages, const Expr& distance) {
    for (const Halide::ImageParam& input : stages.streamed) {
      prefetches_.push_back({stages.elements[0].name(), input.name(), distance});
    }
  }

  void prefetch_output(const Func& output, const Expr& distance) {
    prefetches_.push_back({output.name(), output.name(), distance});
  }

  // Vectors first, and across the lanes only once.
  Func row_maximum(const Func& values) const {
    const RDom along(0, space_.width / lanes_);
    Func by_lane("row_lanes");
    by_lane(i, b, y, z) = Halide::cast(values.type(), 0);
    by_lane(i, b, y, z) = max(by_lane(i, b, y, z), values(along * lanes_ + i, b, y, z));
    Func result = across_lanes(by_lane);
    by_lane.compute_at(result, b).vectorize(i).update().reorder(i, along).vectorize(i);
    if (Halide::Internal::is_const(space_.width)) {
      by_lane.update().unroll(along);
    } else {
      by_lane.update().never_partition(along);
    }
    return result;
  }

  Func across_lanes(const Func& by_lane) const {
    const RDom across(0, lanes_);
    Func reduced("reduced");
    reduced(i, b, y, z) = Halide::cast(by_lane.type(), 0);
    reduced(i, b, y, z) = max(reduced(i, b, y, z), by_lane(across, b, y, z));
    Func result("largest");
    result(i, b, y, z) = reduced(i, b, y, z);
    reduced.compute_at(result, i).update().atomic().vectorize(across);
    return result;
  }

  Space space_;
  int lanes_;
  int float_lanes_;
  std::vector<Prefetch> prefetches_;
};

class MapSchedule : public X86Schedule {
 public:
  using X86Schedule::X86Schedule;

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    cover(first, space_);
    first.split(i, vector, lane, lanes_, kWhole).vectorize(lane).never_partition(vector);
    prefetch_inputs(stages, kStreamAhead);
    prefetch_output(first, kStreamAhead);
    for (Func parameters : stages.parameters) parameters.compute_at(first, b);
  }
};

// The parameters of a block's columns are worked out once, for all of its rows.
class ColumnMapSchedule : public X86Schedule {
 public:
  using X86Schedule::X86Schedule;

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    cover(first, space_);
    first.split(i, vector, lane, lanes_, kWhole).reorder(lane, vector, y, z, b).vectorize(lane);
    for (const Halide::ImageParam& input : stages.streamed) {
      prefetches_.push_back({first.name(), input.name(), input.dim(2).stride()});
    }
    prefetch_output(first, first.output_buffer().dim(2).stride());
    for (Func parameters : stages.parameters) {
      with_extents(parameters, space_.width, 1, 1).bound_storage(i, kMaxColumnMapWidth);
      parameters.compute_at(first, b).store_in(MemoryType::Stack);
    }
  }
};

// Short blocks go in groups, so that their scales fill a vector. While a group is encoded from the
// cache, the next one is fetched: otherwise memory and arithmetic would take turns.
class RowSchedule : public X86Schedule {
 public:
  explicit RowSchedule(const ScheduleRequest& request)
      : X86Schedule(request),
        max_width_(request.size_class.max_width),
        group_size_(max_width_ == 0          ? 1
                    : max_width_ < kTileSide ? std::max(float_lanes_, 8)
                                             : 8) {
    space_.blocks = round_up(space_.blocks, group_size_);
  }

  Func largest_magnitude(const Func& bits, Scope /*scope*/) override {
    return statistics_.emplace_back(row_maximum(magnitudes(bits)).never_partition(b));
  }

  // Each level of a run's tree is a vector operation on the even and the odd lanes of the last.
  Func sum(const Func& terms, const std::vector<Func>& per_vector) override {
    const int run = max_width_ > 0 ? std::min(max_width_, kRunLength) : kRunLength;
    std::vector<Func> levels{terms};
    for (int width = run / 2; width >= 1; width /= 2) {
      Func level("level");
      level(i, b, y, z) = sum_of_neighbours(levels.back(), 2);
      levels.push_back(level);
    }
    Func total("total");
    if (max_width_ == run) {
      // Once a level is down to one vector, the rest work across the blocks of the group.
      total(i, b, y, z) = total_of_one(levels.back());
      total.vectorize(b);
      const size_t narrow = std::bit_width(static_cast<unsigned>(run / float_lanes_)) - 1;
      for (size_t level = 0; level < levels.size(); level++) {
        if (level < narrow) {
          levels[level].compute_at(levels[narrow], b);
        } else {
          with_extents(levels[level], run >> level, group_size_, 1).compute_at(total, y);
        }
        if (level > narrow) levels[level].vectorize(i).vectorize(b);
        if (level > 0 && level <= narrow) levels[level].vectorize(i);
      }
      levels[narrow].never_partition(b);
    } else {
      const RDom runs(0, ceil_div(space_.width, run));
      Func running = running_total(levels.back(), runs, 1);
      total(i, b, y, z) = finished_total(running, terms.outputs());
      running.compute_at(total, i).update().never_partition(runs.x);
      for (Func level : levels) level.compute_at(running, runs.x);
      for (size_t level = 1; level + 1 < levels.size(); level++) levels[level].vectorize(i);
    }
    levels[0].split(i, vector, lane, lanes_, kWhole).vectorize(lane);
    if (run > lanes_) levels[0].unroll(vector);
    for (Func func : per_vector) func.compute_at(terms, vector).vectorize(i);
    if (!per_vector.empty()) first_step_ = per_vector[0].name();
    return statistics_.emplace_back(total);
  }

  void apply(const Stages& stages) override {
    Func first = stages.elements.empty() ? stages.statistics[0].func : stages.elements[0];
    if (!stages.elements.empty()) {
      cover(first, space_);
      first.split(b, group, member, group_size_, kWhole).split(i, vector, lane, lanes_, kWhole);
      first.vectorize(lane).never_partition(group_size_ > 1 ? member : vector);
      if (max_width_ > lanes_) first.unroll(vector);
      prefetch_inputs(stages, max(space_.width * group_size_, kStreamAhead));
      prefetch_output(first, kStreamAhead);
    }
    for (const Halide::ImageParam& output : stages.by_products) {
      // One pass over the block does everything. Its first step reads the first input.
      for (const Halide::ImageParam& input : stages.streamed) {
        prefetches_.push_back(
            {prefetches_.empty() ? first_step_ : output.name(), input.name(), kStreamAhead});
      }
      prefetches_.push_back({output.name(), output.name(), kStreamAhead});
    }
    for (Scoped output : stages.statistics) {
      cover(output.func, {1, space_.blocks, space_.rows, space_.batch});
      output.func.split(b, group, member, group_size_, kWhole);
      if (output.func.name() != first.name()) output.func.compute_with(first, group);
    }

    const auto per_group = [&](const Func& func) {
      return with_extents(func, 1, group_size_, 1).compute_at(first, group);
    };
    for (const Func& func : stages.parameters) per_group(func);
    for (const Func& func : statistics_) per_group(func);
    for (const Scoped& shared : stages.shared) {
      Func func = per_group(shared.func);
      if (group_size_ > 1) func.vectorize(b);
    }
  }

 private:
  std::string first_step_;
  int max_width_;
  int group_size_;
  std::vector<Func> statistics_;
};

// The rows of a tile are far apart, which defeats the hardware's prefetching. While one tile is
// encoded from the cache, the next one is fetched.
class TileSchedule : public X86Schedule {
 public:
  explicit TileSchedule(const ScheduleRequest& request) : X86Schedule(request) {
    space_.rows = round_up(space_.rows, kTileSide);
  }

  Func largest_magnitude(const Func& bits, Scope scope) override {
    const Func values = magnitudes(bits);
    if (scope == Scope::kRow) return per_tile(row_maximum(values), 1, kTileSide).never_partition(y);
    const RDom down(0, kTileSide);
    Func by_column("by_column");
    by_column(i, b, y, z) = Halide::cast(values.type(), 0);
    by_column(i, b, y, z) = max(by_column(i, b, y, z), values(i, b, y * kTileSide + down, z));
    Func columns("columns");
    columns(i, b, y, z) = by_column(i, b, y, z);
    per_tile(columns, space_.width, 1).vectorize(i);
    by_column.compute_at(columns, b).vectorize(i).update().reorder(i, down).never_partition(down);
    by_column.update().split(i, vector, lane, lanes_, kWhole).vectorize(lane).unroll(vector);
    return scope == Scope::kColumn ? columns : per_tile(row_maximum(columns), 1, 1);
  }

  void apply(const Stages& stages) override {
    Func first = stages.elements[0];
    by_tiles(first, space_.width, kTileSide).split(i, vector, lane, lanes_, kWhole);
    first.vectorize(lane).unroll(vector).never_partition(member);
    prefetch_inputs(stages, kTileSide);
    prefetch_output(first, kTileSide);
    for (const Transposed& output : stages.transposed) transpose(output, first);
    for (const Scoped& output : stages.statistics) {
      by_tiles(output.func, output.scope == Scope::kColumn ? space_.width : 1,
               output.scope == Scope::kRow ? kTileSide : 1)
          .compute_with(first, b);
    }

    for (Scoped shared : stages.shared) {
      const bool by_row = shared.scope == Scope::kRow;
      const bool by_column = shared.scope == Scope::kColumn;
      per_tile(shared.func, by_column ? space_.width : 1, by_row ? kTileSide : 1);
      if (by_row || by_column) shared.func.vectorize(by_row ? y : i, float_lanes_, kWhole);
    }
    for (Func func : per_tile_) func.compute_at(first, b).store_in(MemoryType::Stack);
  }

 private:
  Func per_tile(const Func& func, const Expr& width, int rows) {
    return per_tile_.emplace_back(with_extents(func, width, 1, rows));
  }

  Func by_tiles(Func output, const Expr& width, int rows) const {
    cover(output, {width, space_.blocks, space_.rows / kTileSide * rows, space_.batch});
    return output.split(y, tile, member, rows, kWhole).reorder(i, member, b, tile);
  }

  // Codes are computed along the rows, where the values are dense. They are then turned in squares,
  // and written as whole cache lines.
  void transpose(Transposed transposed, const Func& first) {
    constexpr int kSquare = 16;
    auto& [output, source] = transposed;
    per_tile(source, space_.width, kTileSide).split(i, vector, lane, lanes_, kWhole);
    source.reorder(lane, y, vector).vectorize(lane).never_partition(y);
    prefetch_output(output, output.output_buffer().dim(0).stride() * kSquare);
    by_tiles(output, space_.width, kTileSide).compute_with(first, b);
    output.split(i, group, i, kSquare, kWhole).split(member, vector, lane, lanes_, kWhole);
    output.reorder(lane, vector, i, group).vectorize(lane).unroll(vector).never_partition(i);

    Func square = source.in();
    Func strip = square.in();
    with_extents(strip, kSquare, 1, kTileSide).compute_at(output, group).reorder_storage(y, i, b);
    strip.split(y, vector, lane, kSquare, kWhole)
        .reorder(lane, i, vector)
        .vectorize(lane)
        .unroll(i);
    square.compute_at(strip, vector).reorder_storage(y, i, b).vectorize(i).unroll(y);
  }

  std::vector<Func> per_tile_;
};

}  // namespace

std::unique_ptr<Schedule> x86_schedule(const ScheduleRequest& request) {
  switch (request.pattern) {
    case Pattern::kMap:
      return std::make_unique<MapSchedule>(request);
    case Pattern::kColumnMap:
      return std::make_unique<ColumnMapSchedule>(request);
    case Pattern::kRowMaximum:
    case Pattern::kRowSum:
      return std::make_unique<RowSchedule>(request);
    case Pattern::kTile:
      return std::make_unique<TileSchedule>(request);
  }
  return nullptr;
}

}  // namespace hq::gen
