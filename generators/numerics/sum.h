// The one order of every sum, on every target.
//
// Terms are cut into runs of 128, the last one padded with zeros. A run is added as a balanced tree
// of neighbours, which rounds seven times. The runs' totals are added from left to right, with the
// rounding error of each addition collected on the side and added at the end.
//
// A Func here may have several parts, which are summed side by side.
#pragma once

#include <Halide.h>

#include <vector>

#include "numerics/bits.h"
#include "schedules/schedule.h"

namespace hq::gen {

constexpr int kRunLength = 128;

inline std::vector<Expr> parts_at(const Func& func, const Expr& column) {
  const Halide::FuncRef value = func(column, b, y, z);
  return func.outputs() == 1 ? std::vector<Expr>{value} : Halide::Tuple(value).as_vector();
}

inline std::vector<Expr> tree_sum(const Func& terms, const Expr& first, int count) {
  if (count == 1) return parts_at(terms, first);
  std::vector<Expr> sums = tree_sum(terms, first, count / 2);
  const std::vector<Expr> right = tree_sum(terms, first + count / 2, count / 2);
  for (size_t part = 0; part < sums.size(); part++) sums[part] += right[part];
  return sums;
}

// Node `i` of the tree's level at which a node covers `count` of these terms, a power of two.
inline Halide::Tuple sum_of_neighbours(const Func& terms, int count) {
  return Halide::Tuple(tree_sum(terms, i * count, count));
}

// The sum and the collected error of each part. Each point of `steps` takes `runs_per_step` runs.
// It has one dimension, or two with the first inside the second.
inline Func running_total(const Func& by_run, const Halide::RDom& steps, int runs_per_step) {
  const size_t parts = by_run.outputs();
  Func running("running");
  running(i, b, y, z) = Halide::Tuple(std::vector<Expr>(2 * parts, 0.F));
  const Expr step = steps.dimensions() == 1 ? steps.x : steps.y * steps.x.extent() + steps.x;
  std::vector<Expr> state = parts_at(running, i);
  for (int run = 0; run < runs_per_step; run++) {
    const std::vector<Expr> terms = parts_at(by_run, step * runs_per_step + run);
    for (size_t part = 0; part < parts; part++) {
      const Expr before = state[2 * part];
      const Expr after = before + terms[part];
      const Expr taken = after - before;
      state[2 * part] = after;
      state[2 * part + 1] += (before - (after - taken)) + (terms[part] - taken);
    }
  }
  running(i, b, y, z) = Halide::Tuple(state);
  return running;
}

inline Halide::Tuple finished_total(const Func& running, size_t parts) {
  const std::vector<Expr> state = parts_at(running, i);
  std::vector<Expr> totals;
  for (size_t part = 0; part < parts; part++) {
    const Expr& sum = state[2 * part];
    const Expr& error = state[2 * part + 1];
    // After an overflow the error means nothing.
    totals.push_back(select(is_finite_float(error), sum + error, sum));
  }
  return Halide::Tuple(totals);
}

// What those two come to for a single run. A total is never -0.
inline Halide::Tuple total_of_one(const Func& by_run) {
  std::vector<Expr> totals = parts_at(by_run, 0);
  for (Expr& total : totals) total += 0.F;
  return Halide::Tuple(totals);
}

}  // namespace hq::gen
