// Affine fake quantization: by channel or by tensor, forward or backward.
#include "signatures/affine.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "arguments.h"
#include "cpu/float_mode.h"
#include "launch.h"

namespace hq {
namespace {

// The tensors with the shape of x. In a forward call `dy` repeats x, and is not passed on.
struct Elements {
  hq_tensor x;
  hq_tensor dy;
  hq_tensor result;
  bool backward;
};

using Settings = kernels::Affine;

// `dy` is empty for a forward call.
Elements read_elements(Arguments& arguments, std::optional<const hq_tensor*> dy, const hq_tensor* x,
                       const hq_tensor* result) {
  arguments.input("x", x, kFloats, Layout::kRows);
  return {with_dense_rows(*x), with_dense_rows(dy ? arguments.input_like("dy", *dy, *x) : *x),
          with_dense_rows(arguments.output_like(dy ? "dx" : "y", result, *x)), dy.has_value()};
}

Settings read_range(int64_t quant_min, int64_t quant_max) {
  if (quant_min > quant_max) {
    fail(HQ_ERROR_VALUE, "options.quant_min is ", quant_min,
         "; it must not be above options.quant_max, ", quant_max);
  }
  const cpu::DefaultFloatMode mode;
  return {.quant_min = static_cast<float>(quant_min),
          .quant_max = static_cast<float>(quant_max),
          .adds_before_rounding = false,
          .fixed_scale = 0,
          .fixed_zero_point = 0,
          .channel_width = 0,  // Unless the channels run along the rows.
          .channels = 0};
}

bool is_in_range(double value, int64_t quant_min, int64_t quant_max) {
  return value >= static_cast<double>(quant_min) && value <= static_cast<double>(quant_max);
}

double zero_point_at(const hq_tensor& tensor, int64_t channel) {
  const int64_t index = channel * tensor.strides[0];
  if (tensor.dtype == HQ_INT32) return static_cast<const int32_t*>(tensor.data)[index];
  if (tensor.dtype == HQ_F32) return static_cast<const float*>(tensor.data)[index];
  const uint16_t bits = static_cast<const uint16_t*>(tensor.data)[index];
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double size = std::ldexp(exponent == 0 ? 2 * fraction : fraction + 1024, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

// The usual kind, in a loop that compilers vectorize: a small call has as many as it has values.
bool are_int32_in_range(const hq_tensor& zero_point, int64_t quant_min, int64_t quant_max) {
  if (zero_point.dtype != HQ_INT32 || zero_point.strides[0] != 1) return false;
  const int64_t least = std::max<int64_t>(quant_min, INT32_MIN);
  const int64_t most = std::min<int64_t>(quant_max, INT32_MAX);
  if (least > most) return false;
  int32_t outside = 0;
  for (const int32_t value :
       std::span(static_cast<const int32_t*>(zero_point.data), zero_point.sizes[0])) {
    outside |= value < static_cast<int32_t>(least) ? -1 : 0;
    outside |= value > static_cast<int32_t>(most) ? -1 : 0;
  }
  return outside == 0;
}

void check_zero_points(const hq_tensor& zero_point, int64_t quant_min, int64_t quant_max) {
  if (are_int32_in_range(zero_point, quant_min, quant_max)) return;
  const cpu::DefaultFloatMode mode;
  for (int64_t channel = 0; channel < zero_point.sizes[0]; channel++) {
    if (const double value = zero_point_at(zero_point, channel);
        !is_in_range(value, quant_min, quant_max)) {
      fail(HQ_ERROR_VALUE, "zero_point[", channel, "] is ", value, "; it must be from ", quant_min,
           " to ", quant_max);
    }
  }
}

void run(const hq_context& context, Grid& grid, const Elements& elements, Settings settings) {
  settings.x = grid.dense(elements.x);
  if (elements.backward) settings.dy = grid.dense(elements.dy);
  settings.result = grid.dense(elements.result);
  using enum Settings::Family;
  Settings::Family family = elements.backward ? affine_backward : affine_forward;
  if (settings.channel_width > 0) {
    family = elements.backward ? affine_columns_backward : affine_columns_forward;
    grid.merge_column_map();
  } else {
    grid.merge_map();
  }
  launch(context, grid, family, elements.x.dtype, elements.x.dtype, settings);
}

// Rows that hold whole cycles of the channels, if the tensors allow them and the channels' runs are
// too short or too odd to be rows themselves. A second part has the cycles that are left over.
std::vector<Elements> with_channels_along_rows(Elements elements, int axis, int64_t run) {
  const hq_tensor x = elements.x;
  int64_t rows = 1;
  for (int dim = 0; dim < axis; dim++) rows *= x.sizes[dim];
  int64_t columns = x.sizes[axis] * run;
  const bool runs_suit_rows = run >= 64 && (run % 16 == 0 || run >= 4096 || rows < 8);
  if (is_empty(x) || runs_suit_rows || columns > (1 << 30)) return {};

  const std::initializer_list<hq_tensor*> tensors{&elements.x, &elements.dy, &elements.result};
  join_rows(tensors);
  const int64_t joined = size_from_end(elements.x, 0);
  if (joined % columns != 0) return {};
  if (joined > columns && elements.x.rank == HQ_MAX_RANK) return {};
  // Short rows would leave most lanes idle, so each is several cycles.
  int64_t width = columns;
  while (width < 1024) width *= 2;
  if (joined <= width) return {elements};
  // A device would pay a launch for the rest, which is worth it only for the shortest.
  const int64_t without_rest = std::gcd(joined, width);
  if (x.device.type != HQ_CPU && without_rest >= kTileSide) width = without_rest;
  Elements rest = elements;
  for (hq_tensor* tensor : {&rest.x, &rest.dy, &rest.result}) {
    tensor->data = vector_in(*tensor, joined / width * width, 0).data;
    tensor->sizes[tensor->rank - 1] = joined % width;
  }
  for (hq_tensor* tensor : tensors) *tensor = cut_rows(*tensor, width);
  return {elements, rest};
}

void per_channel(const hq_context* context, std::optional<const hq_tensor*> dy, const hq_tensor* x,
                 const hq_tensor* scale, const hq_tensor* zero_point,
                 const hq_per_channel_affine_options* given, const hq_tensor* result) {
  const auto options = read_sized<hq_per_channel_affine_options>(
      "options", given, HQ_PER_CHANNEL_AFFINE_OPTIONS_INIT, 32);
  check_reserved("options.reserved", options.reserved);
  Settings settings = read_range(options.quant_min, options.quant_max);

  Arguments arguments(context);
  Elements elements = read_elements(arguments, dy, x, result);
  check_rank("x", *x, 1);
  if (options.axis < -x->rank || options.axis >= x->rank) {
    fail(HQ_ERROR_VALUE, "options.axis is ", options.axis, "; it must be from ", -x->rank, " to ",
         x->rank - 1);
  }
  const int axis = options.axis < 0 ? options.axis + x->rank : options.axis;
  const Shape channels{x->sizes[axis]};
  constexpr std::array<hq_dtype, 3> kZeroPoints{HQ_INT32, HQ_F32, HQ_F16};
  check_shape("scale", arguments.input("scale", scale, kF32Only, Layout::kAny), channels);
  check_shape("zero_point", arguments.input("zero_point", zero_point, kZeroPoints, Layout::kAny),
              channels);
  const hq_context checked = arguments.finish();
  if (checked.device.type == HQ_CPU) {
    check_zero_points(*zero_point, options.quant_min, options.quant_max);
  }
  settings.adds_before_rounding = zero_point->dtype != HQ_INT32;

  int64_t run_length = 1;
  for (int dim = axis + 1; dim < x->rank; dim++) run_length *= x->sizes[dim];
  if (const std::vector<Elements> parts = with_channels_along_rows(elements, axis, run_length);
      !parts.empty()) {
    settings.channel_width = static_cast<int32_t>(run_length);
    settings.channels = static_cast<int32_t>(channels[0]);
    for (const Elements& part : parts) {
      Grid grid = Grid::for_column_map(part.x);
      settings.scale = grid.shared(scale);
      settings.zero_point = grid.shared(zero_point);
      run(checked, grid, part, settings);
    }
    return;
  }
  if (axis == x->rank - 1 && x->sizes[axis] > 1 && !is_empty(*x)) {
    fail(HQ_ERROR_UNSUPPORTED, "x has ", channels[0],
         " channels in its last dimension; the limit is 2^30");
  }

  hq_tensor scales = spread_along(*scale, axis, *x);
  hq_tensor zero_points = spread_along(*zero_point, axis, *x);
  join_rows({&elements.x, &elements.dy, &elements.result, &scales, &zero_points});
  Grid grid = Grid::for_map(elements.x);
  settings.scale = grid.per_block(scales);
  settings.zero_point = grid.per_block(zero_points);
  run(checked, grid, elements, settings);
}

Settings read_options(const hq_per_tensor_affine_options* given) {
  const cpu::DefaultFloatMode mode;
  const auto options = read_sized<hq_per_tensor_affine_options>(
      "options", given, HQ_PER_TENSOR_AFFINE_OPTIONS_INIT, 40);
  check_reserved("options.reserved", options.reserved);
  Settings settings = read_range(options.quant_min, options.quant_max);
  check_format("options.zero_point_dtype", options.zero_point_dtype,
               std::array<hq_dtype, 2>{HQ_INT32, HQ_F32});
  settings.adds_before_rounding = options.zero_point_dtype != HQ_INT32;
  if (!is_in_range(options.zero_point, options.quant_min, options.quant_max) ||
      (!settings.adds_before_rounding && std::trunc(options.zero_point) != options.zero_point)) {
    fail(HQ_ERROR_VALUE, "options.zero_point is ", options.zero_point, "; it must be ",
         settings.adds_before_rounding ? "" : "a whole number ", "from ", options.quant_min, " to ",
         options.quant_max);
  }
  settings.fixed_scale = options.scale;
  // An integer has no -0.
  const bool is_integer_zero = !settings.adds_before_rounding && options.zero_point == 0;
  settings.fixed_zero_point = is_integer_zero ? 0.F : options.zero_point;
  return settings;
}

void per_tensor(const hq_context* context, std::optional<const hq_tensor*> dy, const hq_tensor* x,
                const hq_per_tensor_affine_options* given, const hq_tensor* result) {
  const Settings settings = read_options(given);
  Arguments arguments(context);
  Elements elements = read_elements(arguments, dy, x, result);
  join_rows({&elements.x, &elements.dy, &elements.result});
  Grid grid = Grid::for_map(elements.x);
  run(arguments.finish(), grid, elements, settings);
}

}  // namespace
}  // namespace hq

hq_status hq_fake_quantize_per_channel_affine(const hq_context* context, const hq_tensor* x,
                                              const hq_tensor* scale, const hq_tensor* zero_point,
                                              const hq_per_channel_affine_options* options,
                                              const hq_tensor* y) {
  return hq::guarded(
      __func__, [&] { hq::per_channel(context, std::nullopt, x, scale, zero_point, options, y); });
}

hq_status hq_fake_quantize_per_channel_affine_backward(const hq_context* context,
                                                       const hq_tensor* dy, const hq_tensor* x,
                                                       const hq_tensor* scale,
                                                       const hq_tensor* zero_point,
                                                       const hq_per_channel_affine_options* options,
                                                       const hq_tensor* dx) {
  return hq::guarded(__func__,
                     [&] { hq::per_channel(context, dy, x, scale, zero_point, options, dx); });
}

hq_status hq_fake_quantize_per_tensor_affine(const hq_context* context, const hq_tensor* x,
                                             const hq_per_tensor_affine_options* options,
                                             const hq_tensor* y) {
  return hq::guarded(__func__, [&] { hq::per_tensor(context, std::nullopt, x, options, y); });
}

hq_status hq_fake_quantize_per_tensor_affine_backward(const hq_context* context,
                                                      const hq_tensor* dy, const hq_tensor* x,
                                                      const hq_per_tensor_affine_options* options,
                                                      const hq_tensor* dx) {
  return hq::guarded(__func__, [&] { hq::per_tensor(context, dy, x, options, dx); });
}
