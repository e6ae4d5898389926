// A GPU thread has no vector arithmetic, only wide loads and stores.
#pragma once

#include <Halide.h>

#include <functional>
#include <map>
#include <vector>

namespace hq::gen {

using Halide::Expr;

// Turns an expression into one scalar expression a lane, with exact float arithmetic.
class Scalarizer {
 public:
  using Lanes = std::vector<Expr>;

  // `load_lanes` gives the lanes of a load, masked or not, and nothing for any other expression.
  explicit Scalarizer(std::function<Lanes(const Expr&)> load_lanes)
      : load_lanes_(std::move(load_lanes)) {}

  const Lanes& lanes(const Expr& expr);

 private:
  Lanes compute(const Expr& expr);
  Lanes shuffled(const Halide::Internal::Shuffle& shuffle);
  Lanes converted(const Halide::Internal::Call& call);

  std::function<Lanes(const Expr&)> load_lanes_;
  std::map<Expr, Lanes, Halide::ExprCompare> known_;
};

}  // namespace hq::gen
