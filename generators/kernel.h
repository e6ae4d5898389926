// What every generator shares: the parameters of a variant, and the first arguments of its kernel.
// runtime/src/launch.h is the other side of this calling convention.
#pragma once

#include <Halide.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "backend/backends.h"
#include "backend/markers.h"
#include "numerics/codecs.h"
#include "schedules/schedule.h"

namespace hq::gen {

template <typename T>
using Input = Halide::GeneratorInput<T>;
using InputTensor = Halide::GeneratorInput<Halide::Buffer<void, 4>>;
using OutputTensor = Halide::GeneratorOutput<Halide::Buffer<void, 4>>;

struct DTypeParam : Halide::GeneratorParam<DType> {
  explicit DTypeParam(const std::string& name)
      : Halide::GeneratorParam<DType>(name, DType::kF32, dtype_names()) {}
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
  for (int dim = 0; dim < 4; dim++) {
    tensor.dim(dim).set_min(0).set_stride(dim == dense_dim ? Expr(1) : Expr());
  }
}

constexpr int kDenseColumns = 0;
constexpr int kDenseRows = 2;
constexpr int kAnyStrides = -1;

// The place of byte (i, b, y, z) in a tensor whose strides count 32-bit words, and in which four
// neighbours along `packed_dim` share a word.
template <typename Tensor>
Expr packed_offset(Tensor&& tensor, int packed_dim) {
  const std::vector<Expr> at{i, b, y, z};
  Expr word = Halide::cast<int64_t>(0);
  for (int dim = 0; dim < 4; dim++) {
    const Expr index = dim == packed_dim ? at[dim] / 4 : at[dim];
    word += Halide::cast<int64_t>(index) * tensor.dim(dim).stride();
  }
  return word * 4 + at[packed_dim] % 4;
}

template <typename Operator>
class Kernel : public Halide::Generator<Operator> {
 protected:
  Codecs codecs() const {
    return Codecs({.f16 = on_cuda() || this->get_target().has_feature(Halide::Target::F16C),
                   .bf16 = on_cuda(),
                   .fp8 = sm >= 89});
  }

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
    result(i, b, y, z) = load_if(inside(), tensor(i, b, y, z));
    return result;
  }

  Func define_elements(OutputTensor& tensor, const Expr& value) const {
    tensor(i, b, y, z) = store_if(inside(), value);
    set_layout(tensor, kDenseColumns);
    return tensor;
  }

  std::unique_ptr<Schedule> make_schedule(Pattern pattern, const Space& covered) const {
    const ScheduleRequest request{pattern, covered, {max_width, aligned}, this->get_target()};
    return on_cuda() ? cuda_schedule(request) : x86_schedule(request);
  }

  void finish(Schedule& schedule, const Stages& stages) {
    schedule.apply(stages);
    const Expr quads_are_aligned = aligned ? Expr() : Expr(alignment >= 4);
    this->get_pipeline().add_custom_lowering_pass(
        new Pass([=, cuda = on_cuda(), cpu = this->get_target()](const Halide::Internal::Stmt& stmt) {
          return cuda ? lower_for_cuda(stmt, quads_are_aligned) : lower_for_cpu(stmt, cpu);
        }));
  }

 public:
  Halide::GeneratorParam<int> sm{"sm", 0};  // The CUDA compute capability, times ten.
  Halide::GeneratorParam<int> max_width{"max_width", 0};
  Halide::GeneratorParam<bool> aligned{"aligned", false};

  Input<int> width{"width"};
  Input<int> batch{"batch"};
  Input<int> alignment{"alignment"};  // In elements, of the tensors that are dense along `i`.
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

  bool on_cuda() const { return this->get_target().has_feature(Halide::Target::CUDA); }
};

}  // namespace hq::gen
