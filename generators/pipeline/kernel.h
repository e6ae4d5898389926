// What every generator shares: the parameters of a variant, and the first arguments of its kernel.
// runtime/src/launch.h is the other side of this calling convention.
#pragma once

#include <Halide.h>

#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

#include "lowering/common/markers.h"
#include "lowering/common/passes.h"
#include "lowering/common/source_backend.h"
#include "numerics/codecs.h"
#include "schedules/schedule.h"

namespace hq::gen {

template <typename T>
using Input = Halide::GeneratorInput<T>;
using InputTensor = Halide::GeneratorInput<Halide::Buffer<>>;
using OutputTensor = Halide::GeneratorOutput<Halide::Buffer<>>;

struct DTypeParam : Halide::GeneratorParam<DType> {
  explicit DTypeParam(const std::string& name)
      : Halide::GeneratorParam<DType>(name, DType::kF32, dtype_names()) {}
};

enum class Direction { kForward, kBackward };

struct DirectionParam : Halide::GeneratorParam<Direction> {
  DirectionParam()
      : Halide::GeneratorParam<Direction>(
            "direction", Direction::kForward,
            {{"forward", Direction::kForward}, {"backward", Direction::kBackward}}) {}

  bool is_backward() const { return *this == Direction::kBackward; }
};

// How far a tensor reaches. Only the last block of a row may be narrower than the others.
struct Extent {
  explicit Extent(const std::string& name)
      : last_width(name + "_last_width"), blocks(name + "_blocks"), rows(name + "_rows") {}

  Input<int> last_width;
  Input<int> blocks;
  Input<int> rows;
};

// Starts every coordinate at 0, and frees all strides but that of `dense_dim`.
template <typename Tensor>
void set_layout(Tensor&& tensor, int dense_dim) {
  for (int dim = 0; dim < kDims; dim++) {
    tensor.dim(dim).set_min(0).set_stride(dim == dense_dim ? Expr(1) : Expr());
  }
}

// `dtype` and f32, without repeating either.
inline std::vector<DType> or_f32(DType dtype) {
  return dtype == DType::kF32 ? std::vector{dtype} : std::vector{dtype, DType::kF32};
}

constexpr int kDenseColumns = 0;
constexpr int kDenseRows = 2;
constexpr int kAnyStrides = -1;

// A tensor whose dtype is an argument of the kernel, and not a variant of it.
struct AnyTensor {
  explicit AnyTensor(const std::string& name) : dtype(name + "_dtype"), bits(name) {}

  Expr is(DType candidate) const { return dtype == static_cast<int>(candidate); }

  Input<int> dtype;  // 0 if there is no tensor.
  Input<Halide::Buffer<uint32_t, kDims>> bits;
};

// The place of byte (i, b, y, z) in a tensor whose strides count 32-bit words, and in which four
// neighbours along `packed_dim` share a word.
template <typename Tensor>
Expr packed_offset(Tensor&& tensor, int packed_dim) {
  const std::vector<Expr> at{i, b, y, z};
  Expr word = Halide::cast<int64_t>(0);
  for (int dim = 0; dim < kDims; dim++) {
    const Expr index = dim == packed_dim ? at[dim] / 4 : at[dim];
    word += Halide::cast<int64_t>(index) * tensor.dim(dim).stride();
  }
  return word * 4 + at[packed_dim] % 4;
}

template <typename Operator>
class Kernel : public Halide::Generator<Operator> {
  Kernel() = default;
  friend Operator;

 protected:
  Codecs codecs() const {
    if (source_backend != nullptr) return Codecs({.any_nan_payload = true});
    const Halide::Target cpu = this->get_target();
    if (on_cuda()) {
      return Codecs({.f16 = true,
                     .bf16 = true,
                     .fp8 = sm >= 89,
                     .hif8 = true,
                     .int8 = true,
                     .rounding = true,
                     .clamping = true});
    }
    const bool maskless = !cpu.has_feature(Halide::Target::AVX512_Skylake);
    return Codecs({.f16 = cpu.features_any_of({Halide::Target::F16C, Halide::Target::ARMFp16}),
                   .rounding = on_arm() || cpu.has_feature(Halide::Target::SSE41),
                   .maskless = maskless,
                   .slow_selects = maskless && !on_arm()});
  }

  bool division_is_slow() const { return on_cuda(); }

  Space space() const { return {width, values.blocks, values.rows, batch}; }

  Expr columns_of(const Extent& extent, const Expr& block) const {
    return select(block < extent.blocks - 1, width, block < extent.blocks, extent.last_width, 0);
  }

  // Whether (i, b, y) is an element of the operator's large tensors.
  Expr inside() const { return i < select(y < values.rows, columns_of(values, b), 0); }

  // One of those tensors as bit patterns, with zeros all around it.
  Func padded(InputTensor& tensor) const {
    set_layout(tensor, kDenseColumns);
    Func result("padded");
    result(i, b, y, z) = load_if(inside(), tensor(i, b, y, z), tensor.type());
    return result;
  }

  // For tensors that only some variants have.
  InputTensor* add_input_tensor(const std::string& name, Halide::Type type) {
    return this->template add_input<Halide::Buffer<>>(name, type, kDims);
  }

  OutputTensor* add_output_tensor(const std::string& name, Halide::Type type) {
    return this->template add_output<Halide::Buffer<>>(name, type, kDims);
  }

  Expr block_exists() const { return b < values.blocks && y < values.rows; }

  // The number that a small tensor holds for block (b, y, z), or at `offset`. Zero if there is
  // none.
  Expr number(AnyTensor& tensor, const std::vector<DType>& dtypes, const Expr& exists,
              const Expr& offset = {}) const {
    return decode_any(tensor, dtypes, [&](const Expr& wanted, Halide::Type type) {
      return offset.defined() ? load_if_at(exists && wanted, offset, tensor.bits(0, 0, 0, 0), type)
                              : load_if(exists && wanted, tensor.bits(0, b, y, z), type);
    });
  }

  Expr only_number(AnyTensor& tensor, const std::vector<DType>& dtypes) const {
    return decode_any(tensor, dtypes, [&](const Expr& wanted, Halide::Type type) {
      return load_if(wanted, tensor.bits(0, 0, 0, 0), type);
    });
  }

  Func define_elements(OutputTensor& tensor, const Expr& value) const {
    tensor(i, b, y, z) = store_if(inside(), value);
    set_layout(tensor, kDenseColumns);
    return tensor;
  }

  std::unique_ptr<Schedule> make_schedule(Pattern pattern, const Space& covered) {
    knobs_ = std::make_shared<Knobs>(knobs);
    const ScheduleRequest request{pattern,
                                  covered,
                                  values.rows,
                                  {max_width, aligned},
                                  this->get_target(),
                                  storage_type(input).bytes(),
                                  Codecs::works_in_bytes(output),
                                  knobs_};
    if (source_backend != nullptr) return source_backend->schedule(request);
    if (on_cuda()) return cuda_schedule(request);
    return on_arm() ? arm_schedule(request) : x86_schedule(request);
  }

  void finish(Schedule& schedule, const Stages& stages) {
    schedule.apply(stages);
    const Expr quads_are_aligned = aligned ? Expr() : Expr(alignment >= 4);
    this->get_pipeline().add_custom_lowering_pass(
        new Pass([=, cuda = on_cuda(), cpu = this->get_target(), lowering = schedule.cpu_lowering(),
                  gpu = schedule.gpu_choices()](const Halide::Internal::Stmt& stmt) {
          if (source_backend != nullptr) return source_backend->lower(stmt);
          return cuda ? lower_for_cuda(stmt, quads_are_aligned, gpu)
                      : lower_for_cpu(stmt, cpu, lowering);
        }));
    knobs_->refuse_unused();
    if (list_knobs) knobs_->list(std::cout);
  }

 public:
  DTypeParam input{"input"};
  DTypeParam output{"output"};
  Halide::GeneratorParam<int> sm{"sm", 0};  // The CUDA compute capability, times ten.
  Halide::GeneratorParam<int> max_width{"max_width", 0};
  Halide::GeneratorParam<bool> aligned{"aligned", false};
  Halide::GeneratorParam<std::string> knobs{"knobs", ""};
  Halide::GeneratorParam<bool> list_knobs{"list_knobs", false};

  Input<int> width{"width"};
  Input<int> batch{"batch"};
  Input<int> first_block{"first_block"};  // Of the piece of work that this run covers.
  Input<int> alignment{"alignment"};      // In elements, of the tensors that are dense along `i`.
  Extent values{"values"};

 private:
  class Pass : public Halide::Internal::IRMutator {
   public:
    using Stmt = Halide::Internal::Stmt;
    explicit Pass(std::function<Stmt(const Stmt&)> lower) : lower_(std::move(lower)) {}
    using IRMutator::mutate;
    Stmt mutate(const Stmt& stmt) override { return lower_(stmt); }

   private:
    std::function<Stmt(const Stmt&)> lower_;
  };

  template <typename Load>
  Expr decode_any(AnyTensor& tensor, const std::vector<DType>& dtypes, const Load& load) const {
    set_layout(tensor.bits, kAnyStrides);
    Expr result;
    for (const DType dtype : dtypes) {
      const Expr value = codecs().decode(dtype, load(tensor.is(dtype), storage_type(dtype)));
      result = result.defined() ? select(tensor.is(dtype), value, result) : value;
    }
    return result;
  }

  bool on_arm() const { return this->get_target().arch == Halide::Target::ARM; }
  bool on_cuda() const { return this->get_target().has_feature(Halide::Target::CUDA); }

  std::shared_ptr<Knobs> knobs_;
};

}  // namespace hq::gen
