// Quantizing values that a kernel produces. What carries real traffic is one kernel. Otherwise the
// values are stored, and hq_quantize()'s own kernels follow.
#pragma once

#include <halquant/halquant.h>

#include <array>

#include "launch.h"
#include "ops/quantize.h"

namespace hq {

// How a producer's kernel ends. Each producer has a family for each, in this order.
enum class Epilogue : uint8_t { kValues, kGivenScale, kRows, kBlocks, kSegments };

template <typename Signature>
using Families = std::array<typename Signature::Family, 5>;

// `values` describes them, and `y` is where the caller wants them too, or NULL.
class Produced {
 public:
  Produced(const QuantizeCall& call, const hq_tensor& values, const hq_tensor* y);

  int64_t workspace_size() const {
    return is_fused() ? 0 : room_for_values() + call_.workspace_for(values_);
  }

  bool is_fused() const { return epilogue_ != Epilogue::kValues; }

  // `add_inputs(grid, arguments)` adds the producer's own operands. With `sums_rows` it needs whole
  // rows.
  template <typename Signature, typename AddInputs>
  void run(const hq_context& context, const hq_tensor& workspace,
           const Families<Signature>& families, bool sums_rows, Signature arguments,
           const AddInputs& add_inputs) const {
    const hq_tensor values = placed(workspace);
    const hq_tensor rest =
        vector_in(workspace, room_for_values(), workspace_size() - room_for_values());
    if (is_empty(values)) return call_.run(context, values, rest);
    // A producer may write over an input, so nothing must be refused after it.
    if (!is_fused()) call_.run(rehearsal(context), values, rest);

    const Quantization& job = call_.job();
    const auto& [codes, scales] = call_.outputs();
    Grid grid = make_grid(sums_rows);
    add_inputs(grid, arguments);
    set_rule(arguments, job);
    arguments.counts = grid.counts(job.counts);
    arguments.codes = grid.dense(is_fused() ? codes : values);
    if (epilogue_ == Epilogue::kGivenScale) {
      arguments.factor = grid.shared(call_.given_scale());
      arguments.factor_copy = grid.shared(&scales);
    } else if (is_fused()) {
      arguments.global_scale = grid.shared(job.global_scale);
      arguments.scales = add_scales(grid, scales, job.blocking);
    }
    merge(grid);
    launch(context, grid, families.at(static_cast<size_t>(epilogue_)), values.dtype,
           is_fused() ? job.blocking.format.id : values.dtype, arguments);
    if (!is_fused()) call_.run(context, values, rest);
  }

 private:
  bool is_map() const { return epilogue_ <= Epilogue::kGivenScale; }
  int64_t room_for_values() const;
  hq_tensor placed(const hq_tensor& workspace) const;
  Grid make_grid(bool sums_rows) const;
  void merge(Grid& grid) const;

  const QuantizeCall& call_;
  Epilogue epilogue_;
  bool has_y_;
  hq_tensor values_;
};

}  // namespace hq
