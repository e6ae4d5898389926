// Quantization-aware training. All three kinds are one operator on blocks that share a scale.
#include "signatures/qat.h"

#include <optional>

#include "arguments.h"
#include "cpu/float_mode.h"
#include "launch.h"
#include "signatures/total.h"

namespace hq {
namespace {

// A tensor's gradient is summed in pieces of this many terms, and then over the pieces.
constexpr int64_t kTermsPerPiece = 8192;

struct Settings {
  float eps;
  float low;
  float high;
  float half_levels = 0;  // 0 if symmetric.
  int64_t group_size = 0;
};

// The small tensors have an entry for each block, or stride 0 where blocks share one.
struct Tensors {
  hq_tensor weight;
  hq_tensor scale;
  std::optional<hq_tensor> offset = {};
  hq_tensor result = {};
  std::optional<hq_tensor> g = {};
  std::optional<hq_tensor> dscale = {};
  std::optional<hq_tensor> doffset = {};
};

struct Gradients {
  const hq_tensor* g;
  const hq_tensor* dscale;
  const hq_tensor* doffset = nullptr;
};

enum class Kind { kPerTensor, kPerChannel, kPerGroup };

Settings read_options(const hq_qat_symmetric_options* given) {
  const cpu::DefaultFloatMode mode;
  const auto options =
      read_sized<hq_qat_symmetric_options>("options", given, HQ_QAT_SYMMETRIC_OPTIONS_INIT, 24);
  check_reserved("options.reserved", options.reserved);
  check_finite_and_not_negative("options.eps", options.eps);
  check_finite("options.min_v", options.min_v);
  check_finite("options.max_v", options.max_v);
  if (options.min_v > options.max_v) {
    fail(HQ_ERROR_VALUE, "options.min_v is ", options.min_v,
         "; it must not be above options.max_v, ", options.max_v);
  }
  return {options.eps, options.min_v, options.max_v};
}

Settings read_options(const hq_qat_asymmetric_options* given) {
  const cpu::DefaultFloatMode mode;
  const auto options =
      read_sized<hq_qat_asymmetric_options>("options", given, HQ_QAT_ASYMMETRIC_OPTIONS_INIT, 32);
  check_reserved("options.reserved", options.reserved);
  check_finite_and_not_negative("options.eps", options.eps);
  check_finite("options.clip_val", options.clip_val);
  if (options.clip_val <= 0) {
    fail(HQ_ERROR_VALUE, "options.clip_val is ", options.clip_val, "; it must be positive");
  }
  if (options.bit < 2 || options.bit > 8) {
    fail(HQ_ERROR_VALUE, "options.bit is ", options.bit, "; it must be from 2 to 8");
  }
  if (options.group_size < 1) {
    fail(HQ_ERROR_VALUE, "options.group_size is ", options.group_size, "; it must be positive");
  }
  return {options.eps, -options.clip_val, options.clip_val,
          static_cast<float>(1 << (options.bit - 1)), options.group_size};
}

int64_t count_scales(Kind kind, const hq_tensor& weight, int64_t group_size) {
  if (kind != Kind::kPerGroup) return kind == Kind::kPerTensor ? 1 : weight.sizes[0];
  if (weight.sizes[1] % group_size != 0) {
    fail(HQ_ERROR_VALUE, "options.group_size is ", group_size,
         "; it must divide the length of a row of weight, ", weight.sizes[1]);
  }
  return weight.sizes[0] * (weight.sizes[1] / group_size);
}

Tensors read_tensors(Arguments& arguments, Kind kind, const Settings& settings,
                     const hq_tensor* weight, const hq_tensor* scale, const hq_tensor* offset,
                     const hq_tensor* result, const std::optional<Gradients>& gradients) {
  const Layout layout = gradients && kind == Kind::kPerTensor ? Layout::kContiguous : Layout::kRows;
  check_rank("weight", arguments.input("weight", weight, kFloats, layout), 2, 2);
  const Shape scales{count_scales(kind, *weight, settings.group_size), 1};
  const auto read_small = [&](const char* name, const hq_tensor* tensor) {
    check_shape(name, arguments.input(name, tensor, f32_or_same_as(*weight), Layout::kAny), scales);
    return *tensor;
  };
  Tensors tensors{with_dense_rows(*weight), read_small("scale", scale)};
  if (kind == Kind::kPerGroup) tensors.offset = read_small("offset", offset);
  tensors.result =
      with_dense_rows(arguments.output_like(gradients ? "dw" : "y", result, *weight, layout));
  if (!gradients) return tensors;
  tensors.g = with_dense_rows(arguments.input_like("g", gradients->g, *weight, layout));
  tensors.dscale = arguments.output_like("dscale", gradients->dscale, *scale, Layout::kAny);
  if (tensors.offset) {
    tensors.doffset = arguments.output_like("doffset", gradients->doffset, *offset, Layout::kAny);
  }
  return tensors;
}

// [N, M] becomes [N, M / group_size, group_size], so that a group is a row.
void make_groups_rows(Tensors& tensors, int64_t group_size) {
  const int64_t groups = tensors.weight.sizes[1] / group_size;
  const int64_t rows = tensors.weight.sizes[0];
  const auto split_small = [&](hq_tensor& tensor) {
    const int64_t stride = tensor.sizes[0] > 1 ? tensor.strides[0] : 0;
    tensor = {tensor.data,   tensor.dtype,      3,
              tensor.device, {rows, groups, 1}, {groups * stride, stride}};
  };
  tensors.weight = cut_rows(tensors.weight, group_size);
  tensors.result = cut_rows(tensors.result, group_size);
  if (tensors.g) tensors.g = cut_rows(*tensors.g, group_size);
  split_small(tensors.scale);
  for (std::optional<hq_tensor>* small : {&tensors.offset, &tensors.dscale, &tensors.doffset}) {
    if (*small) split_small(**small);
  }
}

void run(const hq_context& context, Grid&& grid, const Settings& settings, const Tensors& tensors) {
  kernels::Qat arguments{.eps = settings.eps,
                         .low = settings.low,
                         .high = settings.high,
                         .half_levels = settings.half_levels,
                         .scale = grid.per_block(tensors.scale),
                         .weight = grid.dense(tensors.weight),
                         .result = grid.dense(tensors.result)};
  if (tensors.offset) arguments.offset = grid.per_block(*tensors.offset);
  if (tensors.g) arguments.g = grid.dense(*tensors.g);
  if (tensors.dscale) arguments.dscale = grid.per_block(*tensors.dscale);
  if (tensors.doffset) arguments.doffset = grid.per_block(*tensors.doffset);

  using enum kernels::Qat::Family;
  kernels::Qat::Family family = tensors.offset ? qat_asymmetric_forward : qat_symmetric_forward;
  if (tensors.g) {
    family = tensors.offset ? qat_asymmetric_backward : qat_symmetric_backward;
    grid.merge_rows(context.device.type);
  } else {
    grid.merge_map();
  }
  launch(context, grid, family, tensors.weight.dtype, tensors.weight.dtype, arguments);
}

// Everything but the gradient of a scale for the whole tensor.
void by_rows(const hq_context* context, Kind kind, const Settings& settings,
             const hq_tensor* weight, const hq_tensor* scale, const hq_tensor* offset,
             const hq_tensor* result, const std::optional<Gradients>& gradients = {}) {
  Arguments arguments(context);
  Tensors tensors =
      read_tensors(arguments, kind, settings, weight, scale, offset, result, gradients);
  if (kind == Kind::kPerGroup) make_groups_rows(tensors, settings.group_size);
  if (kind == Kind::kPerTensor) join_rows({&tensors.weight, &tensors.result});
  const hq_tensor& values = tensors.weight;
  run(arguments.finish(),
      gradients ? Grid(values, size_from_end(values, 0), 1) : Grid::for_map(values), settings,
      tensors);
}

hq_tensor describe_workspace(const hq_tensor& weight) {
  const int64_t pieces = ceil_div(weight.sizes[0] * weight.sizes[1], kTermsPerPiece);
  return contiguous(HQ_F32, weight.device, {pieces});
}

void per_tensor_backward(const hq_context* context, const Settings& settings,
                         const hq_tensor* weight, const hq_tensor* scale, const hq_tensor* dw,
                         const Gradients& gradients, const hq_tensor* workspace) {
  Arguments arguments(context);
  Tensors tensors =
      read_tensors(arguments, Kind::kPerTensor, settings, weight, scale, nullptr, dw, gradients);
  hq_tensor pieces = describe_workspace(*weight);
  arguments.workspace("workspace", &require("workspace", workspace), pieces.sizes[0]);
  const hq_context checked = arguments.finish();
  pieces.data = workspace->data;

  const auto flat = [&](const hq_tensor* tensor) {
    return vector_in(*tensor, 0, weight->sizes[0] * weight->sizes[1]);
  };
  tensors.weight = flat(weight);
  tensors.g = flat(gradients.g);
  tensors.result = flat(dw);
  // The total of one piece is that piece's sum, and a small call feels a second launch.
  const bool is_one_piece = pieces.sizes[0] == 1;
  if (!is_one_piece) tensors.dscale = pieces;
  run(checked, Grid(tensors.weight, kTermsPerPiece, pieces.sizes[0]), settings, tensors);
  if (is_one_piece) return;

  Grid grid(pieces, pieces.sizes[0], 1);
  const kernels::Total total{.x = grid.dense(pieces), .totals = grid.per_block(*gradients.dscale)};
  launch(checked, grid, kernels::Total::Family::total, HQ_F32, gradients.dscale->dtype, total);
}

}  // namespace
}  // namespace hq

using hq::Gradients;
using hq::Kind;

hq_status hq_qat_symmetric_per_channel(const hq_context* context, const hq_tensor* weight,
                                       const hq_tensor* scale,
                                       const hq_qat_symmetric_options* options,
                                       const hq_tensor* y) {
  return hq::guarded(__func__, [&] {
    by_rows(context, Kind::kPerChannel, hq::read_options(options), weight, scale, nullptr, y);
  });
}

hq_status hq_qat_symmetric_per_channel_backward(const hq_context* context, const hq_tensor* g,
                                                const hq_tensor* weight, const hq_tensor* scale,
                                                const hq_qat_symmetric_options* options,
                                                const hq_tensor* dw, const hq_tensor* dscale) {
  return hq::guarded(__func__, [&] {
    by_rows(context, Kind::kPerChannel, hq::read_options(options), weight, scale, nullptr, dw,
            Gradients{g, dscale});
  });
}

hq_status hq_qat_symmetric_per_tensor(const hq_context* context, const hq_tensor* weight,
                                      const hq_tensor* scale,
                                      const hq_qat_symmetric_options* options, const hq_tensor* y) {
  return hq::guarded(__func__, [&] {
    by_rows(context, Kind::kPerTensor, hq::read_options(options), weight, scale, nullptr, y);
  });
}

hq_status hq_qat_symmetric_per_tensor_backward_workspace(const hq_tensor* weight,
                                                         hq_tensor* workspace) {
  return hq::guarded(__func__, [&] {
    hq::check_rank("weight", hq::read_description("weight", weight, hq::kFloats), 2, 2);
    hq::require("workspace", workspace) = hq::describe_workspace(*weight);
  });
}

hq_status hq_qat_symmetric_per_tensor_backward(const hq_context* context, const hq_tensor* g,
                                               const hq_tensor* weight, const hq_tensor* scale,
                                               const hq_qat_symmetric_options* options,
                                               const hq_tensor* dw, const hq_tensor* dscale,
                                               const hq_tensor* workspace) {
  return hq::guarded(__func__, [&] {
    per_tensor_backward(context, hq::read_options(options), weight, scale, dw, Gradients{g, dscale},
                        workspace);
  });
}

hq_status hq_qat_asymmetric_per_group(const hq_context* context, const hq_tensor* weight,
                                      const hq_tensor* scale, const hq_tensor* offset,
                                      const hq_qat_asymmetric_options* options,
                                      const hq_tensor* y) {
  return hq::guarded(__func__, [&] {
    by_rows(context, Kind::kPerGroup, hq::read_options(options), weight, scale, offset, y);
  });
}

hq_status hq_qat_asymmetric_per_group_backward(const hq_context* context, const hq_tensor* g,
                                               const hq_tensor* weight, const hq_tensor* scale,
                                               const hq_tensor* offset,
                                               const hq_qat_asymmetric_options* options,
                                               const hq_tensor* dw, const hq_tensor* dscale,
                                               const hq_tensor* doffset) {
  return hq::guarded(__func__, [&] {
    by_rows(context, Kind::kPerGroup, hq::read_options(options), weight, scale, offset, dw,
            Gradients{g, dscale, doffset});
  });
}
