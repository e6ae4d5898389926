#include "tests/support/random_cases.h"

#include <algorithm>
#include <initializer_list>

#include "tests/support/producer_cases.h"
#include "tests/support/small_block_inputs.h"
#include "tests/support/static_inputs.h"

namespace support {
namespace {

class Drawer {
 public:
  explicit Drawer(Random& random) : random_(random), dtype_(pick(kFloatTypes)) {}

  Case any_operator() {
    static const std::function<Case(Drawer&)> kOperators[] = {&Drawer::encode,
                                                              &Drawer::quantize,
                                                              &Drawer::quantize,
                                                              &Drawer::dequantize,
                                                              &Drawer::small_blocks,
                                                              &Drawer::small_blocks,
                                                              &Drawer::small_blocks_back,
                                                              &Drawer::tensor_scale,
                                                              &Drawer::fp8_quant,
                                                              &Drawer::blockwise,
                                                              &Drawer::blockwise,
                                                              &Drawer::rms_norm_quant,
                                                              &Drawer::produced,
                                                              &Drawer::produced,
                                                              &Drawer::produced,
                                                              &Drawer::padded_experts,
                                                              &Drawer::affine_per_channel,
                                                              &Drawer::affine_per_tensor,
                                                              &Drawer::qat_symmetric,
                                                              &Drawer::qat_per_group};
    return pick(kOperators)(*this);
  }

 private:
  template <typename Choices>
  std::ranges::range_value_t<Choices> pick(const Choices& choices) {
    return std::begin(choices)[random_.below(std::ssize(choices))];
  }

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return pick(choices);
  }

  bool once_in(int64_t times) { return random_.below(times) == 0; }
  uint64_t seed() { return random_.bits() >> 40; }
  hq_dtype small_dtype() { return one_of({dtype_, hq_dtype{HQ_F32}}); }

  // Mostly on or beside the edge of a vector, a tile, or an iteration of a GPU's threads.
  int64_t size_up_to(int64_t most) {
    if (once_in(100)) return 0;
    const int64_t edge = (int64_t{1} << random_.below(14)) * one_of({1, 1, 1, 2, 3, 7});
    const int64_t size = edge + one_of({0, 0, 0, 0, -1, 1, -4, 4, -16, 16});
    return size >= 1 && size <= most ? size : 1 + random_.below(std::min<int64_t>(most, 300));
  }

  Shape shape(int64_t least_rank, int64_t most_rank = HQ_MAX_RANK) {
    const int64_t rank = once_in(4) ? least_rank + random_.below(most_rank - least_rank + 1) : 2;
    int64_t room = once_in(300) ? 1 << 18 : once_in(10) ? 1 << 15 : 1 << 11;
    Shape sizes;
    for (int64_t dim = 0; dim < rank; dim++) {
      sizes.insert(sizes.begin(), size_up_to(dim < 2 ? room : std::min<int64_t>(room, 3)));
      room /= std::max<int64_t>(sizes[0], 1);
    }
    if (rank >= 2 && once_in(3)) std::swap(sizes.end()[-1], sizes.end()[-2]);
    return sizes;
  }

  Array values(const Shape& sizes) {
    const uint64_t from = seed();
    switch (random_.below(4)) {
      case 0:
        return normal(dtype_, sizes, from);
      case 1:
        return normal_with_extremes(dtype_, sizes, from);
      case 2:
        return random_bits(dtype_, sizes, from);
      default:
        return mixed_blocks(dtype_, sizes, one_of({kWholeRow, kBlock1x128, hq_block{1, 16}}), from);
    }
  }

  Shape shape_for(hq_block block) { return shape(block.rows > 1 ? 2 : 1); }

  Case encode() {
    const hq_dtype format = pick(kFormats);
    return encode_case(values(shape(1)), format);
  }

  Case quantize() {
    hq_quantize_options options = pick(every_format_and_rule(pick(kBlocks)));
    options.amax_floor = one_of({0.F, 0.F, 1e-40F, 1e-4F, 3.F});
    options.scale_max = one_of({0.F, 0.F, 4.F, 100.5F});
    return quantize_case(values(shape_for(options.block)), options);
  }

  Case dequantize() {
    const hq_block block = pick(kBlocks);
    const hq_dtype format = pick(formats_for(block));
    const Shape sizes = shape_for(block);
    const bool packed = block.rows == 1 && block.columns == 128 && once_in(2);
    return dequantize_case(
        packed ? random_packed(format, sizes) : random_quantized(format, sizes, block), block,
        dtype_);
  }

  hq_quantize_options small_block_choices() {
    hq_quantize_options options = pick(every_rule_and_block(pick(kSmallBlockFormats)));
    if (options.format != HQ_INT4 && once_in(2)) options.scale_layout = HQ_SCALES_SWIZZLED;
    return options;
  }

  // Mostly ordinary, but a scale that is given may have any bits at all.
  float given_scale() {
    const uint64_t from = seed();
    return once_in(4) ? random_bits(HQ_F32, {1}, from).value(0)
                      : one_of({0.03F, 1.F, 11.3F, 512.F});
  }

  Case small_blocks() {
    const hq_quantize_options options = small_block_choices();
    const Array x = values(shape_that_fits(shape(1), options.format));
    return small_block_case(x, options, given_scale());
  }

  Case small_blocks_back() {
    const hq_quantize_options options = small_block_choices();
    const Shape sizes = shape_that_fits(shape(1), options.format);
    const hq_dtype int4_scales = pick(kFloatTypes);
    const reference::Quantized in = random_small_blocks(options, sizes, int4_scales, seed());
    return small_block_dequantize_case(in, options, dtype_, given_scale());
  }

  Case tensor_scale() {
    const Array x = values(shape(0));
    hq_quantize_options options = pick(every_format_and_rule(kWholeTensor));
    options.amax_floor = one_of({0.F, 0.F, 30.F});
    switch (random_.below(4)) {
      case 0:
        return quantize_case(x, options);
      case 1:
        return given_scale_case(x, given_scale(), options.format);
      case 2:
        return global_scale_case(x);
      default:
        return dequantize_case(
            {random_bits(options.format, x.shape()), Array::of_values(HQ_F32, {given_scale()})},
            kWholeTensor, dtype_);
    }
  }

  Case fp8_quant() { return fp8_quant_case(values(shape(1))); }

  Case blockwise() {
    halquant::BlockwiseOptions base;
    base.quant_method = one_of({kBlock1x128, kBlock128x128});
    base.output_type = pick(formats_for(base.quant_method));
    base.epsilon = one_of({0.F, 1e-4F});
    const BlockwiseOptions options = pick(every_flag_setting(base));
    return blockwise_case(values(shape(2, 2)), options);
  }

  Quantizing quantizing() {
    static const std::vector<Quantizing> kAll = every_quantizing();
    Quantizing how = once_in(3) ? pick(kAll) : pick(fused_quantizings());
    if (how.scale) how.scale = given_scale();
    how.global_scale = given_scale();
    return how;
  }

  Producer producer(Shape sizes) {
    if (once_in(2)) {
      sizes.back() *= 2;
      const auto limit =
          one_of<std::optional<float>>({std::nullopt, std::nullopt, 0.3F, 7.F, 1e30F});
      return swiglu(values(sizes), limit);
    }
    NormInputs in{values(sizes), {}};
    const hq_dtype gamma = small_dtype();
    in.gamma = (once_in(4) ? normal_with_extremes : normal)(gamma, {sizes.back()}, seed());
    if (!once_in(3)) in.residual = values(sizes);
    return rms_norm(in, {one_of({0.F, 1e-6F}), one_of({0.F, 0.F, 1.F}), once_in(2)});
  }

  Case produced() {
    const Quantizing how = quantizing();
    return producer(shape_that_fits(shape_for(how.options.block), how.options.format)).into(how);
  }

  Case padded_experts() {
    Quantizing how = quantizing();
    while (!how.takes_counts()) how = quantizing();
    Shape sizes = shape_that_fits(shape(2, 2), how.options.format);
    sizes.insert(sizes.begin(), size_up_to(4));
    const Case full = once_in(2) ? quantize_case(values(sizes), how) : producer(sizes).into(how);
    std::vector<int64_t> counts(sizes[0]);
    for (int64_t& count : counts) count = random_.below(sizes[1] + 5) - 2;
    return with_counts(full, counts);
  }

  Case rms_norm_quant() {
    const RmsNormDtypes dtypes{small_dtype(), once_in(3) ? 0 : small_dtype(), pick(kFloatTypes),
                               once_in(2) ? hq_dtype{HQ_INT8} : pick(kFloatTypes)};
    const hq_dtype format = pick(kFormats);
    const RmsNormOptions options = rms_norm_options(one_of({0.F, 1e-6F}));
    const Array x = values(shape(1));
    return rms_norm_case(rms_norm_inputs(x, dtypes, seed()), format, options);
  }

  Case affine_per_channel() {
    const Array x = values(shape(1));
    const int64_t rank = std::ssize(x.shape());
    const auto axis = static_cast<int32_t>(random_.below(2 * rank) - rank);
    const int64_t least = one_of({0, -8, -128});
    const PerChannelOptions options = per_channel_options(axis, least, least + one_of({15, 255}));
    const hq_dtype zero_point = pick(kZeroPointTypes);
    return pick(affine_cases(affine_inputs(x, options, zero_point, seed()), options));
  }

  Case affine_per_tensor() {
    const Array x = values(shape(1));
    const float scale = one_of({1e-7F, 0.013F, 0.5F, 3e30F});
    const PerTensorOptions options = once_in(2) ? per_tensor_options(scale, 2.25F, HQ_F32)
                                                : per_tensor_options(scale, -128, HQ_INT32);
    return pick(affine_cases({x, gradient_for(x, seed())}, options));
  }

  Case qat_symmetric() {
    const Array weight = values(shape(2, 2));
    const int bits = one_of({2, 4, 8});
    const SymmetricOptions options = symmetric_options(bits, one_of({0.F, 1e-4F}));
    const hq_dtype scale = small_dtype();
    const uint64_t from = seed();
    if (once_in(2)) {
      return pick(qat_per_channel_cases(per_channel_inputs(weight, options, scale, from), options));
    }
    const float step = one_of({0.F, 1e-30F, 0.02F, 0.3F});
    return pick(qat_per_tensor_cases(per_tensor_inputs(weight, step, scale, from), options));
  }

  Case qat_per_group() {
    Shape sizes = shape(2, 2);
    const int64_t group_size =
        once_in(2) ? one_of({32, 64, 128, 256}) : std::max<int64_t>(size_up_to(600), 1);
    sizes[0] = std::min<int64_t>(sizes[0], 1 + (1 << 13) / group_size);
    sizes[1] = reference::round_up(sizes[1], group_size);
    const auto bit = static_cast<int32_t>(2 + random_.below(7));
    const AsymmetricOptions options = asymmetric_options(group_size, bit, one_of({0.F, 1e-4F}));
    const hq_dtype scale = small_dtype();
    const hq_dtype offset = small_dtype();
    const Array weight = values(sizes);
    return pick(
        qat_per_group_cases(per_group_inputs(weight, options, scale, offset, seed()), options));
  }

  Random& random_;
  hq_dtype dtype_;
};

}  // namespace

void scramble(Operand& operand, int64_t alignment, Random& random) {
  const Shape& shape = operand.values.shape();
  std::vector<size_t> order;
  for (size_t dim = 0; dim < free_dimensions(operand); dim++) {
    order.insert(order.begin() + random.below(std::ssize(order) + 1), dim);
  }
  const int64_t unit = is_scales(operand) ? 1 : alignment;
  int64_t span = reference::element_count({shape.begin() + std::ssize(order), shape.end()});
  for (const size_t dim : order) {
    const int64_t stride = span + unit * random.below(3);
    operand.strides[dim] = random.below(3) == 0 ? -stride : stride;
    span = stride * shape[dim];
  }
}

Case random_case(Random& random) {
  Case drawn = Drawer(random).any_operator();
  if (random.below(3) == 0) return drawn;
  const int64_t alignment = random.below(2) == 0 ? 16 : 1;
  for (Operand& operand : drawn.operands) {
    if (drawn.takes_strides() && random.below(2) == 0) scramble(operand, alignment, random);
    operand.slack = alignment * random.below(9);
  }
  return drawn;
}

}  // namespace support
