// What the schedules for CUDA share. Each is one launch over a grid of (blocks, rows, batch).
//
// A thread block is as large as its widest stage in each thread dimension, so all stages of a
// kernel use the same dimensions in the same order.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "lowering/cuda/ptx.h"
#include "numerics/bits.h"
#include "schedules/schedule.h"

namespace hq::gen::cuda {

using Halide::MemoryType;
using Halide::RDom;
using Halide::Var;

constexpr auto kWhole = Halide::TailStrategy::RoundUp;
constexpr int kThreads = 256;
constexpr int kMaxThreads = 512;

inline const Var lane("lane"), vector("vector"), step("step"), iteration("iteration"),
    thread("thread");
inline const Var member("member"), across("across"), down("down"), thread_y("thread_y");

// The maximum of f(0) to f(count - 1), written out.
template <typename Term>
Expr maximum_of(int count, Term term) {
  Expr result = term(0);
  for (int n = 1; n < count; n++) result = max(result, term(n));
  return result;
}

// The largest magnitudes of bits(n, 0) and of bits(n, 1), which have 16 bits and share a word. They
// are compared together, and come back as the halves of a word.
template <typename Bits>
Expr largest_of_pairs(int count, Bits bits) {
  const auto word = [&](int n) {
    return (Halide::cast<uint32_t>(bits(n, 0)) | Halide::cast<uint32_t>(bits(n, 1)) << 16) &
           u32(0x7FFF7FFF);
  };
  Expr result = word(0);
  for (int n = 1; n < count; n++) result = pair_maximum(result, word(n));
  return result;
}

// The largest magnitude of bits(0) to bits(count - 1), which lie side by side.
template <typename Bits>
Expr largest_of_neighbours(int count, Bits bits) {
  if (Expr(bits(0)).type().bits() != 16) {
    return maximum_of(count, [&](int n) { return magnitude(bits(n)); });
  }
  const Expr halves =
      largest_of_pairs(count / 2, [&](int n, int half) { return bits(2 * n + half); });
  return max(Halide::cast<int16_t>(halves), Halide::cast<int16_t>(halves >> 16));
}

// A copy in registers, filled by vectors, for a stage that goes through it element by element.
inline Func in_registers(const Func& source, const Func& user, const Var& level) {
  Func copy("registers");
  copy(i, b, y, z) = source(i, b, y, z);
  copy.compute_at(user, level).store_in(MemoryType::Register);
  copy.vectorize(i).unroll(y);
  return copy;
}

class CudaSchedule : public Schedule {
 public:
  explicit CudaSchedule(const ScheduleRequest& request)
      : space_(request.space),
        source_(request.source),
        size_class_(request.size_class),
        segment_width_(request.segment_width),
        input_bytes_(request.input_bytes),
        knobs_(request.knobs) {}

  GpuChoices gpu_choices() const override {
    return {std::min(knob("registers", registers_, {32, 40, 48, 56, 64, 80, 128}), most_registers_),
            knob("early_addresses", early_addresses_ ? 1 : 0, {0, 1}) != 0,
            drops_guards_,
            keeps_words_,
            joins_choices_,
            row_prefetch_,
            block_prefetch_};
  }

  Expr rows_per_task() const override { return rows_per_block_; }

 protected:
  int knob(const std::string& name, int by_default, const std::vector<int>& choices) const {
    return knobs_->get(name, by_default, choices);
  }

  // The threads that a block aims for.
  int threads_knob(int by_default) const {
    return knob("threads", by_default, {64, 128, 256, 512});
  }

  // The codes that a thread stores at once.
  int lanes_knob(int by_default) const {
    return size_class_.aligned ? knob("lanes", by_default, {8, 16}) : lanes_for(by_default);
  }

  // Unaligned tensors are still mostly aligned to four elements.
  int lanes_for(int widest) const { return size_class_.aligned ? widest : 4; }

  // One word of the widest tensor.
  int lanes_for(const Stages& stages) const {
    return lanes_for(16 / std::max(stages.elements[0].type().bytes(), input_bytes_));
  }

  // The distance is a tenth of the second-level cache of an A100.
  void prefetch_rows(const Halide::ImageParam& input, const Expr& width) {
    const int elements = knob("ahead_kib", 4096, {0, 2048, 4096, 8192}) * 1024 / input_bytes_;
    if (elements > 0) row_prefetch_ = {input, space_.rows, max(elements / width, 1)};
  }

  // A thread's `run` of neighbouring columns.
  Func in_vectors(Func func, const Var& column, int run) const {
    func.split(column, vector, lane, lanes_for(std::min(run, 16)), kWhole);
    return func.vectorize(lane).unroll(vector);
  }

  // Puts all outputs in the first one's launch. Each has the loops (b, down, z) outermost.
  Func launch(const std::vector<Func>& outputs) const {
    for (Func output : outputs) {
      output.gpu_blocks(b, down, z).never_partition_all();
      if (!output.function().same_as(outputs[0].function())) output.compute_with(outputs[0], b);
    }
    for (Func func : shared_) func.compute_at(outputs[0], b).store_in(MemoryType::GPUShared);
    return outputs[0];
  }

  // Halide puts these end to end, so each has to be a whole number of 16-byte words.
  Func in_shared_memory(const Func& func, const Expr& width, const Expr& rows) {
    return shared_.emplace_back(with_extents(func, width, 1, rows).align_storage(y, 8));
  }

  // Each part of a shared Func would otherwise read shared memory anew.
  void compute_largest_once(size_t index, const Func& user, const Var& level) {
    if (index < largest_.size()) largest_[index].compute_at(user, level);
  }

  Func by_rows(Func output, const Expr& width, const Expr& rows, const Expr& rows_per_block) {
    rows_per_block_ = rows_per_block;
    cover(output,
          {width, space_.blocks, ceil_div(space_.rows, rows_per_block) * rows, space_.batch});
    return output.split(y, down, member, rows, kWhole).reorder(i, member, b, down);
  }

  Space space_;
  Source source_;
  SizeClass size_class_;
  int segment_width_;
  int input_bytes_;
  std::shared_ptr<Knobs> knobs_;
  int registers_ = 64;        // Two of the largest blocks then fit on a multiprocessor.
  int most_registers_ = 255;  // With more, the largest block could not be launched.
  bool early_addresses_ = false;
  bool drops_guards_ = false;
  bool keeps_words_ = false;
  bool joins_choices_ = false;
  std::optional<RowPrefetch> row_prefetch_;
  std::optional<BlockPrefetch> block_prefetch_;
  Expr rows_per_block_;
  std::vector<Func> shared_;
  std::vector<Func> largest_;  // In the order of the shared Funcs that use them.
};

std::unique_ptr<Schedule> map_schedule(const ScheduleRequest& request);
std::unique_ptr<Schedule> column_map_schedule(const ScheduleRequest& request);
std::unique_ptr<Schedule> row_maximum_schedule(const ScheduleRequest& request);
std::unique_ptr<Schedule> team_schedule(const ScheduleRequest& request);
std::unique_ptr<Schedule> whole_row_schedule(const ScheduleRequest& request);
std::unique_ptr<Schedule> row_sum_schedule(const ScheduleRequest& request);
std::unique_ptr<Schedule> tile_schedule(const ScheduleRequest& request);

}  // namespace hq::gen::cuda
