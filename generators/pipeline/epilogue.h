// What becomes of the values that an operator produces: they are stored as they are, or quantized
// in the same kernel. Their dtype is the one that `input` names.
#pragma once

#include <memory>

#include "pipeline/given_factor.h"
#include "pipeline/quantizer.h"

namespace hq::gen {

class Epilogue {
 public:
  // In a generator's configure().
  void declare(Kernel& kernel);

  // Comes first in its generate().
  std::unique_ptr<Schedule> make_schedule(Kernel& kernel, Source source);

  // The column of its row that (i, b) is.
  Expr column() const { return kind_ == Kind::kBlocks ? b * kTileSide + i : Expr(i); }

  bool quantizes() const { return kind_ != Kind::kValues; }

  // `with_by_products` is the same bits, for the one stage that may write those.
  void finish(Kernel& kernel, Schedule& schedule, Stages& stages, const Expr& bits,
              const Expr& with_by_products);

 private:
  enum class Kind { kValues, kGivenScale, kRows, kBlocks };

  Halide::GeneratorParam<Kind> kind_{"epilogue",
                                     Kind::kValues,
                                     {{"values", Kind::kValues},
                                      {"given_scale", Kind::kGivenScale},
                                      {"rows", Kind::kRows},
                                      {"blocks", Kind::kBlocks}}};
  ScaleOptions options_;
  GivenFactor factor_;
  Counts counts_;
  QuantizedOutputs outputs_{""};  // Values that are stored as they are count as codes.
};

}  // namespace hq::gen
