// What every generator shares: the parameters of a variant, the piece of work that one run covers,
// and masked access to its tensors.
#pragma once

#include <Halide.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lowering/common/markers.h"
#include "lowering/common/source_backend.h"
#include "numerics/codecs.h"
#include "pipeline/arguments.h"
#include "schedules/schedule.h"

namespace hq::gen {

// `dtype` and f32, without repeating either.
inline std::vector<hq_dtype> or_f32(hq_dtype dtype) {
  return dtype == HQ_F32 ? std::vector{dtype} : std::vector<hq_dtype>{dtype, HQ_F32};
}

class Kernel {
 public:
  TypeParam input{"input"};
  TypeParam output{"output"};
  Halide::GeneratorParam<int> sm{"sm", 0};  // The CUDA compute capability, times ten.
  Halide::GeneratorParam<int> max_width{"max_width", 0};
  Halide::GeneratorParam<bool> aligned{"aligned", false};
  Halide::GeneratorParam<std::string> knobs{"knobs", ""};
  Halide::GeneratorParam<bool> list_knobs{"list_knobs", false};

  Input<int> width{"width_of_piece"};
  Input<int> batch{"batch_of_piece"};
  Input<int> first_block{"first_block_of_piece"};
  Input<int> alignment{
      "alignment_of_piece"};               // In elements, of the tensors that are dense along i.
  Input<int> streams{"streams_of_piece"};  // 1 if a CPU should write past its caches, or 0.
  Extent values{"piece"};

  virtual ~Kernel() = default;

  Codecs codecs() const;
  bool on_cpu() const { return source_backend == nullptr && !on_cuda(); }
  bool division_is_slow() const { return on_cuda(); }

  Space space() const { return {width, values.blocks, values.rows, batch}; }

  Expr columns_of(const Extent& extent, const Expr& block) const {
    return select(block < extent.blocks - 1, width, block < extent.blocks, extent.last_width, 0);
  }

  // From here on, rows that are not in use lie outside every tensor.
  void heed(Counts& counts);

  Expr rows_of(const Extent& extent) const {
    return rows_in_use_.defined() ? min(extent.rows, rows_in_use_) : extent.rows;
  }

  Expr row_width() const { return (values.blocks - 1) * width + values.last_width; }

  // Whether (i, b, y) is an element of the operator's large tensors.
  Expr inside() const { return i < select(y < rows_of(values), columns_of(values, b), 0); }
  Expr block_exists() const { return b < values.blocks && y < rows_of(values); }
  // The same for a Func of a whole row.
  Expr inside_row() const { return i < select(y < rows_of(values), row_width(), 0); }

  // One of those tensors as bit patterns, with zeros all around it.
  Func padded(InputTensor& tensor, hq_dtype dtype) const;
  Func padded(InputTensor& tensor) const { return padded(tensor, input.dtype()); }

  // The number that a small tensor holds for block (b, y, z), or at `offset`. Zero if there is
  // none.
  Expr number(AnyTensor& tensor, const std::vector<hq_dtype>& dtypes, const Expr& exists,
              const Expr& offset = {}) const;
  // The same for one that is always there, and read in a loop of its own.
  Expr number_at(AnyTensor& tensor, const std::vector<hq_dtype>& dtypes, const Expr& offset) const;
  Expr only_number(AnyTensor& tensor, const std::vector<hq_dtype>& dtypes) const;

  // The same for an f32 that is always there, with no test to hold back its load.
  static Expr only_f32(AnyTensor& tensor);

  // An output in the dtype that `output` names, laid out as the input is.
  Func define_elements(OutputTensor& tensor, const Expr& bits, const Expr& wanted) const;
  Func define_elements(OutputTensor& tensor, const Expr& bits) const {
    return define_elements(tensor, bits, inside());
  }

  // For tensors that only some families have.
  virtual InputTensor* add_input_tensor(const std::string& name, Halide::Type type) = 0;
  virtual OutputTensor* add_output_tensor(const std::string& name, Halide::Type type) = 0;

  struct Details {
    // Each run of this many columns of a block has a statistic or a parameter of its own.
    int segment_width = 0;
    int block_width = 0;  // If the size class is that of a whole row.
    Source source = Source::kLoad;
    Expr short_row_width = {};
  };

  std::unique_ptr<Schedule> make_schedule(Pattern pattern, const Space& covered,
                                          const Details& details);
  std::unique_ptr<Schedule> make_schedule(Pattern pattern, const Space& covered) {
    return make_schedule(pattern, covered, {});
  }
  void finish(Schedule& schedule, const Stages& stages);

 private:
  virtual Halide::Target halide_target() const = 0;
  virtual Halide::Pipeline halide_pipeline() = 0;

  Expr decode_any(AnyTensor& tensor, const std::vector<hq_dtype>& dtypes,
                  const std::function<Expr(const Expr&, Halide::Type)>& load) const;
  bool on_arm() const { return halide_target().arch == Halide::Target::ARM; }
  bool on_cuda() const { return halide_target().has_feature(Halide::Target::CUDA); }

  std::shared_ptr<Knobs> knobs_;
  Expr rows_in_use_;
  std::optional<RowCounts> counts_;
};

// Halide finds the parameters and arguments anywhere inside an `Operator`, also in its members.
template <typename Operator>
class KernelGenerator : public Halide::Generator<Operator>, public Kernel {
 public:
  InputTensor* add_input_tensor(const std::string& name, Halide::Type type) override {
    return this->template add_input<Halide::Buffer<>>(name, type, kDims);
  }

  OutputTensor* add_output_tensor(const std::string& name, Halide::Type type) override {
    return this->template add_output<Halide::Buffer<>>(name, type, kDims);
  }

 private:
  KernelGenerator() = default;
  friend Operator;

  Halide::Target halide_target() const override { return this->get_target(); }
  Halide::Pipeline halide_pipeline() override { return this->get_pipeline(); }
};

}  // namespace hq::gen
