// Sums along a block or a row.
#include "numerics/sum.h"

#include <algorithm>
#include <vector>

#include "schedules/cpu/schedule.h"

namespace hq::gen::cpu {

// The nodes of a run at each level that is stored, when `together` runs share the last levels.
std::vector<int> CpuSchedule::level_widths(int run, int together) {
  // The first level is of pairs, since the terms may come as even and odd lanes already.
  std::vector<int> widths{run, run / 2};
  if (choices_.adds_eights && run == kRunLength) {
    lowering_.adds_eights = true;
    widths.push_back(kEight);
    if (together >= kEight) widths.push_back(1);
  }
  while (widths.back() > 1) widths.push_back(widths.back() / 2);
  return widths;
}

// Each level of a run's tree is a vector operation on the even and the odd lanes of the last.
Func CpuSchedule::ordered_sum(const Func& terms, const std::vector<Func>& per_vector,
                              const Expr& width, int group_size, int run_length) {
  const int max_width = static_cast<int>(Halide::Internal::as_const_int(width).value_or(0));
  const int run = max_width > 0 ? std::min(max_width, kRunLength) : kRunLength;
  const bool is_one_run = max_width == run;
  // Several runs go together if the terms are so cheap that a few padded ones do not matter.
  const int runs =
      !is_one_run && per_vector.empty() ? knobs_->get("runs", choices_.runs, {1, 2, 4, 8}) : 1;
  const std::vector<int> widths = level_widths(run, is_one_run ? group_size : runs);
  std::vector<Func> levels{terms};
  for (size_t level = 1; level < widths.size(); level++) {
    Func sums("level");
    sums(i, b, y, z) = sum_of_neighbours(levels.back(), widths[level - 1] / widths[level]);
    levels.push_back(sums);
  }
  const size_t narrow = std::ranges::find(widths, choices_.float_lanes) - widths.begin();
  Func total("total");
  if (is_one_run) {
    // Once a level is down to one vector, the rest work across the blocks of the group.
    total(i, b, y, z) = total_of_one(levels.back());
    total.vectorize(b);
    for (size_t level = 0; level < levels.size(); level++) {
      if (level < narrow) {
        levels[level].compute_at(levels[narrow], b);
      } else {
        with_extents(levels[level], widths[level], group_size, 1).compute_at(total, y);
      }
      if (level > narrow) levels[level].vectorize(i).vectorize(b);
      if (level > 0 && level <= narrow) levels[level].vectorize(i);
    }
    levels[narrow].never_partition(b);
  } else {
    // Or across the runs.
    const RDom steps(0, ceil_div(width, run * runs));
    RunningTotal sum = running_total({levels.back(), run, steps, runs}, run_length);
    Func& running = sum.running;
    total = sum.total;
    running.compute_at(total, i);
    for (Func level : levels) level.compute_at(running, steps.x);
    if (runs == 1) {
      running.update().never_partition(steps.x);
    } else {
      levels[narrow].split(i, member, i, choices_.float_lanes, kWhole).never_partition(member);
      for (size_t level = 0; level < narrow; level++) {
        levels[level].compute_at(levels[narrow], member);
      }
    }
    for (size_t level = 1; level < levels.size(); level++) {
      if (widths[level] * runs > 1) levels[level].vectorize(i);
    }
  }
  levels[0].split(i, vector, lane, lanes_, kWhole).vectorize(lane);
  if (unrolls() && run > lanes_) levels[0].unroll(vector);
  for (Func func : per_vector) func.compute_at(terms, vector).vectorize(i);
  return total;
}

Func CpuSchedule::row_sum(const Func& terms) {
  return row_total_ = ordered_sum(terms, {}, row_width_, 1, kLongRunLength);
}

}  // namespace hq::gen::cpu
