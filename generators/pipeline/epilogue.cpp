#include "pipeline/epilogue.h"

namespace hq::gen {

void Epilogue::declare(Kernel& kernel) {
  if (kind_ == Kind::kRows || kind_ == Kind::kBlocks) return outputs_.declare(kernel, nullptr);
  outputs_.codes = kernel.add_output_tensor("codes", storage_type(kernel.output.dtype()));
}

std::unique_ptr<Schedule> Epilogue::make_schedule(Kernel& kernel, Source source) {
  if (kind_ != Kind::kGivenScale) kernel.heed(counts_);
  if (outputs_.scales == nullptr) {
    return kernel.make_schedule(Pattern::kMap, kernel.space(), {.source = source});
  }
  return kernel.make_schedule(Pattern::kRowMaximum, outputs_.covering(kernel.space()),
                              {.segment_width = Quantizer::segment_width(kernel.output.format()),
                               .block_width = kind_ == Kind::kBlocks ? kTileSide : 0,
                               .source = source});
}

void Epilogue::finish(Kernel& kernel, Schedule& schedule, Stages& stages, const Expr& bits,
                      const Expr& with_by_products) {
  const Func values = schedule.produce(defined_as("values", with_by_products));
  if (outputs_.scales != nullptr) {
    Quantizer quantizer(kernel, options_, schedule, stages);
    const Scoped scaling = quantizer.scale(
        schedule.keeps_blocks() ? values : defined_as("measured", bits), Scope::kRow);
    quantizer.store(outputs_, quantizer.encode(values, scaling), scaling, kernel.inside());
  } else {
    Expr result = values(i, b, y, z);
    if (kind_ == Kind::kGivenScale) {
      const Expr value = kernel.codecs().decode(kernel.input.dtype(), result);
      result = kernel.codecs().encode_result(
          kernel.output.dtype(), factor_.apply(kernel, factor_.of_tensor(),
                                               Halide::Internal::const_true(), value, stages));
    }
    stages.elements = {kernel.define_elements(*outputs_.codes, result)};
  }
  kernel.finish(schedule, stages);
}

}  // namespace hq::gen
