#include "pipeline/kernel.h"

#include <iostream>
#include <utility>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using Halide::Target;
using Halide::Internal::Stmt;

class LastPass : public Halide::Internal::IRMutator {
 public:
  explicit LastPass(std::function<Stmt(const Stmt&)> lower) : lower_(std::move(lower)) {}
  using IRMutator::mutate;
  Stmt mutate(const Stmt& stmt) override { return lower_(stmt); }

 private:
  std::function<Stmt(const Stmt&)> lower_;
};

}  // namespace

Codecs Kernel::codecs() const {
  if (source_backend != nullptr) return Codecs({.tile_conversions = true, .any_nan_payload = true});
  if (on_cuda()) {
    return Codecs({.f16 = true,
                   .bf16 = true,
                   .fp8 = sm >= 89,
                   .hif8 = true,
                   .int8 = true,
                   .rounding = true,
                   .clamping = true,
                   .multiply_add = true,
                   .fused = true,
                   .pairs = true,
                   .wide_lanes = true});
  }
  const Target cpu = halide_target();
  const bool maskless = !cpu.has_feature(Target::AVX512_Skylake);
  return Codecs({.f16 = cpu.features_any_of({Target::F16C, Target::ARMFp16}),
                 .rounding = on_arm() || cpu.has_feature(Target::SSE41),
                 .fused = cpu.has_feature(Target::FMA),
                 .fast_division = true,
                 .maskless = maskless,
                 .slow_selects = maskless && !on_arm()});
}

void Kernel::heed(Counts& counts) {
  namespace ir = Halide::Internal;
  if (on_cpu()) return;  // There the runtime can read them, and shortens the pieces.
  set_layout(counts.tensor.bits, kAnyStrides);
  rows_in_use_ = rows_in_use(z, counts.tensor.bits(0, 0, 0, 0));
  counts_.emplace().are_given = counts.tensor.is_present();
  counts_->rows_in_use = [&counts, rows = Expr(values.rows)](const Expr& matrix) {
    const Expr count =
        ir::Load::make(Halide::Int(32), Halide::ImageParam(counts.tensor.bits).name(),
                       cast<int64_t>(matrix) * counts.stride, {}, {}, ir::const_true(), {});
    return min(max(count, counts.first_row) - counts.first_row, rows);
  };
}

Func Kernel::padded(InputTensor& tensor, hq_dtype dtype) const {
  set_layout(tensor, kDenseColumns);
  const Expr element = tensor(i, b, y, z);
  Func result("padded");
  result(i, b, y, z) = is_paired(dtype) ? load_nibble_if(inside(), element)
                                        : load_if(inside(), element, tensor.type());
  return result;
}

Expr Kernel::number(AnyTensor& tensor, const std::vector<hq_dtype>& dtypes, const Expr& exists,
                    const Expr& offset) const {
  return decode_any(tensor, dtypes, [&](const Expr& wanted, Halide::Type type) {
    return offset.defined() ? load_if_at(exists && wanted, offset, tensor.bits(0, 0, 0, 0), type)
                            : load_if(exists && wanted, tensor.bits(0, b, y, z), type);
  });
}

Expr Kernel::number_at(AnyTensor& tensor, const std::vector<hq_dtype>& dtypes,
                       const Expr& offset) const {
  const Expr always = Halide::Internal::const_true();
  if (!on_cpu()) return number(tensor, dtypes, always, offset);
  set_layout(tensor.bits, kAnyStrides);
  Expr result;
  for (const hq_dtype dtype : dtypes) {
    const Expr value = codecs().decode(
        dtype, load_if_at(always, offset, tensor.bits(0, 0, 0, 0), storage_type(dtype)));
    result = result.defined() ? uniform_select(tensor.is(dtype), value, result) : value;
  }
  return result;
}

Expr Kernel::only_number(AnyTensor& tensor, const std::vector<hq_dtype>& dtypes) const {
  return decode_any(tensor, dtypes, [&](const Expr& wanted, Halide::Type type) {
    return load_if(wanted, tensor.bits(0, 0, 0, 0), type);
  });
}

Expr Kernel::only_f32(AnyTensor& tensor) {
  set_layout(tensor.bits, kAnyStrides);
  return from_bits(
      load_if(Halide::Internal::const_true(), tensor.bits(0, 0, 0, 0), Halide::UInt(32)));
}

Expr Kernel::decode_any(AnyTensor& tensor, const std::vector<hq_dtype>& dtypes,
                        const std::function<Expr(const Expr&, Halide::Type)>& load) const {
  set_layout(tensor.bits, kAnyStrides);
  Expr result;
  for (const hq_dtype dtype : dtypes) {
    const Expr value = codecs().decode(dtype, load(tensor.is(dtype), storage_type(dtype)));
    result = result.defined() ? select(tensor.is(dtype), value, result) : value;
  }
  return result;
}

Func Kernel::define_elements(OutputTensor& tensor, const Expr& bits, const Expr& wanted) const {
  tensor(i, b, y, z) =
      is_paired(output.dtype()) ? store_nibble_if(wanted, bits) : store_if(wanted, bits);
  set_layout(tensor, kDenseColumns);
  return tensor;
}

std::unique_ptr<Schedule> Kernel::make_schedule(Pattern pattern, const Space& covered,
                                                const Details& details) {
  const bool is_room = max_width > kWidestFixedClass;
  const int block_width = details.block_width > 0 ? details.block_width
                          : is_room               ? 0
                                                  : int{max_width};
  knobs_ = std::make_shared<Knobs>(knobs);
  const ScheduleRequest request{.pattern = pattern,
                                .source = details.source,
                                .space = covered,
                                .value_rows = values.rows,
                                .row_width = row_width(),
                                .segment_width = details.segment_width,
                                .short_row_width = details.short_row_width,
                                .size_class = {block_width, is_room ? int{max_width} : 0, aligned},
                                .target = halide_target(),
                                .input_bytes = storage_type(input.dtype()).bytes(),
                                .output_bits = info(output.dtype()).bits,
                                .widens_bf16 = input.dtype() == HQ_BF16,
                                .encodes_in_bytes = Codecs::works_in_bytes(output.dtype()),
                                .knobs = knobs_};
  if (source_backend != nullptr) return source_backend->schedule(request);
  if (on_cuda()) return cuda_schedule(request);
  return on_arm() ? arm_schedule(request) : x86_schedule(request);
}

void Kernel::finish(Schedule& schedule, const Stages& stages) {
  schedule.apply(stages);
  if (counts_) counts_->rows_per_task = schedule.rows_per_task();
  const Expr quads_are_aligned = aligned ? Expr() : Expr(alignment >= 4);
  // A knob may well leave a pass with nothing to do.
  const PassCheck check{.is_on = knobs.value().empty()};
  halide_pipeline().add_custom_lowering_pass(
      new LastPass([=, cuda = on_cuda(), cpu = halide_target(), lowering = schedule.cpu_lowering(),
                    gpu = schedule.gpu_choices(), counts = counts_,
                    streaming = Expr(streams)](const Stmt& stmt) {
        if (source_backend != nullptr) {
          return source_backend->lower(counts ? skip_unused_tasks(stmt, *counts) : stmt);
        }
        return cuda ? lower_for_cuda(stmt, quads_are_aligned, gpu, counts, check)
                    : lower_for_cpu(stmt, cpu, lowering, streaming, check);
      }));
  knobs_->refuse_unused();
  if (list_knobs) knobs_->list(std::cout);
}

}  // namespace hq::gen
