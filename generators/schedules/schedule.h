// What an operator hands to the schedule for its access pattern.
//
// Every Func and buffer has the same four coordinates: column `i` of block `b` of row `y` of matrix
// `z`. A Func that does not vary along `i` is used at i = 0, and one that has a single value for
// each tile of 128 rows counts tiles in `y`. Formats with small blocks are taken 128 columns at a
// time, so that a vector may span several: there a block has segments, which such a Func counts in
// `i`.
#pragma once

#include <Halide.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "lowering/common/passes.h"
#include "runtime/src/formats.h"
#include "schedules/grids.h"
#include "schedules/knobs.h"

namespace hq::gen {

using Halide::Expr;
using Halide::Func;

inline const Halide::Var i("i"), b("b"), y("y"), z("z");
constexpr int kDims = 4;

inline Func defined_as(const std::string& name, const Expr& value) {
  Func func(name);
  func(i, b, y, z) = value;
  return func;
}

// For a dividend below 2^31. The multiplier depends only on the divisor, so it leaves all loops.
inline Expr divide_by_invariant(const Expr& dividend, const Expr& divisor) {
  using Halide::cast;
  const Expr shift = cast<uint64_t>(63 - count_leading_zeros(divisor - 1));
  const Expr multiplier = ((cast<uint64_t>(1) << shift) - 1) / cast<uint64_t>(divisor) + 1;
  return cast<int>((cast<uint64_t>(cast<uint32_t>(dividend)) * cast<uint32_t>(multiplier)) >>
                   shift);
}

enum class Pattern {
  kMap,         // Each element depends on itself and on parameters of its block.
  kColumnMap,   // The same, with parameters of its column, which all rows share.
  kRowMaximum,  // Elements depend on the maximum over their block of one row.
  kRowNorm,     // The same, with a sum.
  kRowSum,      // Only the sums over each block are wanted, and their terms' by-products.
  kShortRows,   // A block is some rows that lie end to end, each with its maximum.
  kTile,  // They depend on statistics of the rows, the columns or the whole of a 128x128 tile.
};

// The part of a block or tile that shares one value.
enum class Scope { kRow, kColumn, kTile };

struct Scoped {
  Scope scope;
  Func func;
};

// An output that is dense along `y`, and the Func that it copies.
struct Transposed {
  Func output;
  Func source;
};

struct Stages {
  std::vector<Halide::ImageParam> streamed;     // The large inputs.
  std::vector<Halide::ImageParam> by_products;  // Large outputs that the terms of a sum write.
  std::vector<Func> parameters;                 // Read from small tensors, an element at a time.
  Func gathered;               // If they vary along i, this does that reading for them.
  std::vector<Scoped> shared;  // Computed once, and used by many elements.
  std::vector<Func> per_row;   // The same for what follows from row_sum(). They are used at b = 0.
  std::vector<Func> elements;  // Outputs laid out as the input is.
  std::vector<Transposed> transposed;
  std::vector<Scoped> statistics;  // Small outputs, with any strides.
  bool divides = false;            // Whether each element may take a division.
};

// What the kernel must cover. A schedule may round it up: all accesses are masked.
struct Space {
  Expr width;
  Expr blocks;
  Expr rows;
  Expr batch;
};

// What a variant of a kernel may assume about its arguments.
struct SizeClass {
  int max_width;  // Of a block; 0 for any.
  int row_room;   // The longest row that it keeps, if it keeps one.
  bool aligned;   // Pointers, strides and lengths suit the widest accesses.
};

class Schedule {
 public:
  virtual ~Schedule() = default;

  // An input as the later stages should read it.
  virtual Func stage(const Func& input) { return input; }

  // The same for values that take work to produce, and may have by-products: the elements' stage
  // computes each of them once.
  virtual Func produce(const Func& values) { return stage(values); }

  // Whether those last for a whole block. If not, its maximum needs a definition of its own.
  virtual bool keeps_blocks() const { return true; }

  // The columns of a row that each thread holds in registers from start to end, or 0. It then also
  // has its own repeat of the row's sum, which counts such runs in `i`.
  virtual int held_columns() const { return 0; }

  // Holds a Func of a whole row so, if the schedule does that.
  virtual Func hold(const Func& row) { return row; }

  // The largest magnitude() of some floats' bits. The order of a maximum does not matter, so each
  // schedule groups it in its own way.
  virtual Func largest_magnitude(const Func& /*bits*/, Scope /*scope*/) {
    throw std::logic_error("this access pattern has no maximum");
  }

  // The columns that each `i` of that maximum stands for, or 0 for a whole block. With fewer than a
  // segment has, its maximum is repeated, so that each of a team of threads has its own.
  virtual int columns_per_maximum() const { return 0; }

  // The sum over a block of each part of `terms`, in the order of numerics/sum.h. The terms are
  // zero outside the block, and use `per_vector`. They may have by-products, so each is computed
  // once, in a dense vector.
  virtual Func sum(const Func& /*terms*/, const std::vector<Func>& /*per_vector*/,
                   int /*run_length*/) {
    throw std::logic_error("this access pattern has no sum");
  }

  // The sum in long runs over a whole row, before any of its blocks. Like all Funcs of a whole row,
  // `terms` counts its columns in `i` alone.
  virtual Func row_sum(const Func& /*terms*/) {
    throw std::logic_error("this access pattern has no sum over a row");
  }

  // Gives each column the value of its run in `per_run`, where the runs have `width` columns each,
  // and a block starts `first_column` into the first.
  virtual Func spread(const Func& per_run, const Expr& first_column, const Expr& width) {
    Func per_column("per_column");
    per_column(i, b, y, z) = per_run(divide_by_invariant(first_column + i, width), b, y, z);
    return per_column;
  }

  // Whether the source of a Transposed is kept as it lies, so that other stages can read it.
  virtual bool keeps_codes_to_transpose() const { return false; }

  virtual void apply(const Stages& stages) = 0;

  // After apply(). Halide's own prefetch() is non-temporal, and does not take outputs.
  virtual CpuLowering cpu_lowering() const { return {}; }
  virtual GpuChoices gpu_choices() const { return {}; }
  virtual Expr rows_per_task() const { return {}; }  // Of a thread block, or of an Ascend core's.
};

// Where an operator's values come from.
enum class Source {
  kLoad,
  kElements,  // Each is produced from the same place in some inputs.
  kRow,       // And from a sum over its row, which a piece of the work then never cuts.
};

struct ScheduleRequest {
  Pattern pattern;
  Source source;
  Space space;
  Expr value_rows;    // Any further rows of the space are padding.
  Expr row_width;     // Of the values, in all blocks.
  int segment_width;  // 0 if blocks have no segments.
  Expr short_row_width;
  SizeClass size_class;
  Halide::Target target;
  int input_bytes;  // Of an element of the large inputs.
  int output_bits;
  bool widens_bf16;
  bool encodes_in_bytes;
  std::shared_ptr<Knobs> knobs;
};

std::unique_ptr<Schedule> x86_schedule(const ScheduleRequest& request);
std::unique_ptr<Schedule> arm_schedule(const ScheduleRequest& request);
std::unique_ptr<Schedule> cuda_schedule(const ScheduleRequest& request);

// The rest is for the schedules.

inline Expr ceil_div(const Expr& value, const Expr& divisor) {
  return (value + divisor - 1) / divisor;
}

inline Expr round_up(const Expr& value, const Expr& multiple) {
  return ceil_div(value, multiple) * multiple;
}

// Halide cannot tell these through the joined loops of several outputs, and would allocate.
inline Func with_extents(Func func, const Expr& width, const Expr& blocks, const Expr& rows) {
  return func.bound_extent(i, width).bound_extent(b, blocks).bound_extent(y, rows).bound_extent(z,
                                                                                                1);
}

// Sets the region over which an output is computed.
inline void cover(const Func& output, const Space& space) {
  const std::vector<Expr> extents{space.width, space.blocks, space.rows, space.batch};
  for (int dim = 0; dim < kDims; dim++) output.output_buffer().dim(dim).set_bounds(0, extents[dim]);
}

}  // namespace hq::gen
