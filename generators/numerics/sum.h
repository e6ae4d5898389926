// The order of every sum, on every target.
//
// Terms are cut into runs, the last one padded with zeros. A run is added as a balanced tree of
// neighbours. The runs' totals are added from left to right, with the rounding error of each
// addition collected on the side and added at the end.
//
// A Func here may have several parts, which are summed side by side.
#pragma once

#include <Halide.h>

#include <bit>
#include <vector>

#include "numerics/bits.h"
#include "schedules/schedule.h"

namespace hq::gen {

constexpr int kRunLength = 128;
// RMSNorm's, so that a GPU need not go through a row's runs one by one. A tree of this many rounds
// 14 times, which keeps the error within 2^-20.
constexpr int kLongRunLength = 16384;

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

// A sum, and what its additions have lost.
struct Compensated {
  Compensated plus(const Expr& term) const {
    const Expr after = sum + term;
    const Expr taken = after - sum;
    return {after, error + ((sum - (after - taken)) + (term - taken))};
  }

  // After an overflow the error means nothing.
  Expr total() const { return select(is_finite_float(error), sum + error, sum); }

  Expr sum;
  Expr error;
};

struct RunningTotal {
  Func running;
  Func total{"total"};
};

// Consecutive nodes of the trees, as a schedule has them. Each point of `steps` takes `per_step` of
// them. It has one dimension, or two with the first inside the second.
struct Nodes {
  Expr step() const {
    return steps.dimensions() == 1 ? steps.x : steps.y * steps.x.extent() + steps.x;
  }

  Func sums;
  int length;  // The terms under one node.
  Halide::RDom steps;
  int per_step;
};

inline RunningTotal total_of_runs(const Nodes& runs) {
  const size_t parts = runs.sums.outputs();
  RunningTotal result{Func("running")};
  result.running(i, b, y, z) = Halide::Tuple(std::vector<Expr>(2 * parts, 0.F));
  const std::vector<Expr> state = parts_at(result.running, i);
  std::vector<Expr> next;
  std::vector<Expr> totals;
  for (size_t part = 0; part < parts; part++) {
    Compensated so_far{state[2 * part], state[2 * part + 1]};
    totals.push_back(so_far.total());
    for (int run = 0; run < runs.per_step; run++) {
      so_far = so_far.plus(parts_at(runs.sums, runs.step() * runs.per_step + run)[part]);
    }
    next.insert(next.end(), {so_far.sum, so_far.error});
  }
  result.running(i, b, y, z) = Halide::Tuple(next);
  result.total(i, b, y, z) = Halide::Tuple(totals);
  return result;
}

// A run takes several steps. Each level of its tree keeps its latest left node, and a step's sum
// climbs past those that the bits of its number say lie before it.
inline RunningTotal total_of_long_runs(const Nodes& nodes, int run_length) {
  enum Part { kSum, kError, kRunSoFar, kLeftNodes };
  const unsigned steps_per_run = run_length / (nodes.length * nodes.per_step);
  const int levels = std::countr_zero(steps_per_run);
  RunningTotal result{Func("running")};
  result.running(i, b, y, z) = Halide::Tuple(std::vector<Expr>(kLeftNodes + levels, 0.F));
  std::vector<Expr> state = parts_at(result.running, i);
  const Compensated earlier{state[kSum], state[kError]};
  const Expr run_so_far = state[kRunSoFar];

  Expr node = tree_sum(nodes.sums, nodes.step() * nodes.per_step, nodes.per_step)[0];
  for (int level = 0; level < levels; level++) {
    const Expr is_right = (nodes.step() & (1 << level)) != 0;
    const Expr left = state[kLeftNodes + level];
    state[kLeftNodes + level] = select(is_right, left, node);
    node = select(is_right, left, 0.F) + node;
  }
  const Expr starts_run = nodes.step() % static_cast<int>(steps_per_run) == 0;
  const Compensated finished = earlier.plus(select(starts_run, run_so_far, 0.F));
  state[kSum] = finished.sum;
  state[kError] = finished.error;
  state[kRunSoFar] = node;
  result.running(i, b, y, z) = Halide::Tuple(state);
  result.total(i, b, y, z) = earlier.plus(run_so_far).total();
  return result;
}

inline RunningTotal running_total(const Nodes& nodes, int run_length) {
  return nodes.length == run_length ? total_of_runs(nodes) : total_of_long_runs(nodes, run_length);
}

// What that comes to for a single node. A total is never -0.
inline Halide::Tuple total_of_one(const Func& by_run) {
  std::vector<Expr> totals = parts_at(by_run, 0);
  for (Expr& total : totals) total += 0.F;
  return Halide::Tuple(totals);
}

}  // namespace hq::gen
