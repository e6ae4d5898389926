/* halquant: quantization kernels that give the same bytes on every target.
 *
 * This header is the whole C ABI. docs/operators.md defines the arithmetic.
 *
 * Every call
 *  - returns a status, and never aborts, prints or throws. After a failure the outputs are
 *    untouched and hq_last_error() names the argument, what it was and what it must be;
 *  - writes into tensors that the caller owns. The `_outputs` functions describe them;
 *  - may run at the same time as any other call;
 *  - on CUDA only enqueues work on the context's stream. The first use of a kernel on a device
 *    loads it; later calls neither allocate nor synchronise.
 */
#ifndef HALQUANT_HALQUANT_H
#define HALQUANT_HALQUANT_H

/* NOLINTBEGIN(modernize-*,cppcoreguidelines-macro-*,performance-enum-size): this is C99. */

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define HQ_API __attribute__((visibility("default")))
#else
#define HQ_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Enumerations are int32_t, so that their size is fixed and an unknown value is a plain error. */

/* ---- Status ---------------------------------------------------------------------------------- */

typedef int32_t hq_status;
enum {
  HQ_OK = 0,
  HQ_ERROR_VALUE = 1,       /* a wrong size, option or pointer */
  HQ_ERROR_DTYPE = 2,       /* a tensor of the wrong dtype */
  HQ_ERROR_LAYOUT = 3,      /* strides or alignment that no kernel takes; a dense copy will do */
  HQ_ERROR_UNSUPPORTED = 4, /* a valid request beyond this version's limits */
  HQ_ERROR_UNAVAILABLE = 5, /* the device or target is not in this machine or this build */
  HQ_ERROR_DEVICE = 6,      /* the device's driver refused a call */
  HQ_ERROR_SYSTEM = 7       /* the host ran out of a resource */
};

/* The message of this thread's latest failed call, valid until its next failure. Never NULL. */
HQ_API const char* hq_last_error(void);

/* The library's version, as "major.minor.patch". */
HQ_API const char* hq_version(void);

/* ---- Tensors --------------------------------------------------------------------------------- */

typedef int32_t hq_dtype;
enum {
  HQ_F32 = 1,
  HQ_F16 = 2,
  HQ_BF16 = 3,
  HQ_E4M3 = 4,
  HQ_E5M2 = 5,
  HQ_HIF8 = 6,
  HQ_INT8 = 7,
  HQ_INT32 = 8,
  HQ_E8M0 = 9, /* 2^(byte - 127), or NaN for 255 */
  /* An element of these is a byte with two codes, of which the first is its low half. */
  HQ_E2M1X2 = 10,
  HQ_INT4X2 = 11
};

/* "f32", "e4m3" and so on, or NULL for an unknown dtype. */
HQ_API const char* hq_dtype_name(hq_dtype dtype);

/* The size of one element in bits, or 0 for an unknown dtype. */
HQ_API int32_t hq_dtype_bits(hq_dtype dtype);

typedef int32_t hq_device_type;
enum { HQ_CPU = 0, HQ_CUDA = 1, HQ_ASCEND = 2 };

typedef struct hq_device {
  hq_device_type type;
  int32_t index; /* the CUDA ordinal or Ascend device id; 0 for the CPU */
} hq_device;

#define HQ_MAX_RANK 8

/* A view of the caller's memory. Sizes and strides count elements, outermost dimension first.
 *
 * `data` is aligned to one element, and may be NULL if there are no elements. Values and codes
 * have stride 1 in the last dimension. Their other strides, and all strides of scales, are free.
 * No output may overlap itself or another argument. */
typedef struct hq_tensor {
  void* data;
  hq_dtype dtype;
  int32_t rank;
  hq_device device;
  int64_t sizes[HQ_MAX_RANK];
  int64_t strides[HQ_MAX_RANK];
} hq_tensor;

/* Describes a contiguous row-major tensor. */
HQ_API hq_status hq_tensor_init(hq_tensor* tensor, void* data, hq_dtype dtype, hq_device device,
                                int32_t rank, const int64_t* sizes);

/* The bytes from `data` to the end of the tensor's last element: what to allocate for an output. */
HQ_API hq_status hq_tensor_bytes(const hq_tensor* tensor, size_t* bytes);

/* ---- Context --------------------------------------------------------------------------------- */

/* The context and the option structs start with their own size, so that they can grow. Start from
 * the `_INIT` macro, which sets the size and the defaults. A NULL struct means the defaults. A
 * struct from a newer header is accepted if the fields unknown to this library are zero. */

/* Runs work(argument) on up to `workers` threads, at least once, and returns when all have
 * returned. The workers share out the job themselves, so they need not run at the same time. */
typedef void (*hq_executor)(void* state, int32_t workers, void (*work)(void* argument),
                            void* argument);

/* Told of each kernel that a call runs, on the calling thread. Kernel names are for logs and
 * profiles: they may change between versions. */
typedef void (*hq_observer)(void* state, const char* target, const char* kernel);

/* Where a call runs. With a NULL context that is the first tensor's device and default stream. */
typedef struct hq_context {
  size_t struct_size;
  hq_device device;     /* every tensor must be on it */
  void* stream;         /* CUDA: a CUstream or cudaStream_t. Ascend: an aclrtStream */
  int64_t threads;      /* CPU: the most threads to use; 0 for all that the process may use */
  hq_executor executor; /* CPU: the caller's thread pool; NULL for the library's own */
  void* executor_state;
  const char* target; /* a name from hq_target_name(); NULL for HALQUANT_TARGET, or the best */
  hq_observer observer;
  void* observer_state;
} hq_context;

#define HQ_CONTEXT_INIT {sizeof(hq_context), {HQ_CPU, 0}, NULL, 0, NULL, NULL, NULL, NULL, NULL}

/* ---- Targets --------------------------------------------------------------------------------- */

/* A target is one compiled set of kernels, such as "avx2" or "cuda_sm89". The name "cuda" stands
 * for the best CUDA target. The environment variable HALQUANT_TARGET, read once, forces a target
 * for all calls on its kind of device. A name that ends in "_sim" is a simulation of another
 * device on the CPU, and runs only if it is named. */

/* The targets built in, by index from 0; NULL past the last. */
HQ_API const char* hq_target_name(int32_t index);

/* The kernels of a target, by index from 0; NULL past the last, or for an unknown target. */
HQ_API const char* hq_target_kernel_name(const char* target, int32_t index);

/* The kind of device that a target runs on. */
HQ_API hq_status hq_target_device_type(const char* target, hq_device_type* type);

/* The target that calls with this context run on. Fails, with the reason, if they cannot run. */
HQ_API hq_status hq_context_target(const hq_context* context, const char** target);

/* The most CPU threads that calls with this context use. */
HQ_API hq_status hq_context_threads(const hq_context* context, int64_t* threads);

/* ---- Dynamic quantization -------------------------------------------------------------------- */

/* A format is a dtype of codes with a way to scale them. HQ_E4M3, HQ_E5M2, HQ_HIF8 and HQ_INT8
 * are formats too, with f32 scales. docs/operators.md has the blocks and rules of each. */
typedef int32_t hq_format;
enum {
  HQ_MXFP8 = 101, /* e4m3 codes, e8m0 scales */
  HQ_MXFP4 = 102, /* e2m1x2 codes, e8m0 scales */
  HQ_NVFP4 = 103, /* e2m1x2 codes, e4m3 scales and a global scale */
  HQ_INT4 = 104   /* int4x2 codes, scales in the dtype of the values */
};

/* "e4m3", "mxfp4" and so on, or NULL for an unknown format. */
HQ_API const char* hq_format_name(hq_format format);

/* The values that share a scale, such as {1, 128}, {1, HQ_WHOLE_ROW} for a row, or
 * {HQ_ALL_ROWS, HQ_WHOLE_ROW} for the whole tensor. {0, 0} is the format's default. */
typedef struct hq_block {
  int32_t rows;
  int32_t columns;
} hq_block;

#define HQ_WHOLE_ROW (-1)
#define HQ_ALL_ROWS (-1)

typedef int32_t hq_rule;
enum {
  HQ_RULE_DEFAULT = -1, /* the format's own, and all that nvfp4 and int4 take */
  HQ_RULE_DIVIDE = 0,   /* scale = amax / T; code = encode(x / scale) */
  HQ_RULE_MULTIPLY = 1, /* m = T / amax; code = encode(x * m); scale = 1 / m */
  HQ_RULE_POW2 = 2,     /* as HQ_RULE_MULTIPLY, with m rounded down to a power of two */
  HQ_RULE_CEIL = 3,     /* MX: the least power of two that clips nothing */
  HQ_RULE_EVEN = 4,     /* MX: from the exponent of amax, once that is rounded as a code is */
  HQ_RULE_FLOOR = 5     /* MX: from the exponent of amax */
};

typedef int32_t hq_scale_layout;
enum {
  HQ_SCALES_PLAIN = 0,     /* contiguous */
  HQ_SCALES_SCALED_MM = 1, /* as PyTorch's scaled matrix product takes them on Hopper */
  HQ_SCALES_DEEPGEMM = 2,  /* as DeepGEMM takes them on Hopper */
  HQ_SCALES_SWIZZLED = 3   /* one-byte scales, as Blackwell's matrix products read them */
};

typedef struct hq_quantize_options {
  size_t struct_size;
  hq_dtype format; /* an hq_format */
  hq_block block;
  hq_rule rule;
  float amax_floor; /* finite and not negative; only for measured f32 scales */
  float scale_max;  /* likewise: T, from 4 to the format's largest value; 0 for its default */
  hq_scale_layout scale_layout;  /* for hq_quantize_outputs(); a call heeds only "swizzled" */
  int32_t reserved;              /* 0 */
  const hq_tensor* scale;        /* one f32 for the whole tensor, in place of a measured one */
  const hq_tensor* global_scale; /* one f32, which nvfp4 needs: see hq_global_scale() */
  const hq_tensor* workspace;    /* see hq_quantize_workspace() */
  const hq_tensor* counts;       /* int32 [E]: the rows in use of each matrix of x [E, T, N] */
} hq_quantize_options;

/* Whole rows to e4m3. */
#define HQ_QUANTIZE_OPTIONS_INIT \
  {sizeof(hq_quantize_options),  \
   HQ_E4M3,                      \
   {1, HQ_WHOLE_ROW},            \
   HQ_RULE_DIVIDE,               \
   0.0F,                         \
   0.0F,                         \
   HQ_SCALES_PLAIN,              \
   0,                            \
   NULL,                         \
   NULL,                         \
   NULL,                         \
   NULL}

/* A format with its default block and rule. With a `scale`, that block is the whole tensor. */
#define HQ_QUANTIZE_OPTIONS_FOR(format) \
  {sizeof(hq_quantize_options),         \
   (format),                            \
   {0, 0},                              \
   HQ_RULE_DEFAULT,                     \
   0.0F,                                \
   0.0F,                                \
   HQ_SCALES_PLAIN,                     \
   0,                                   \
   NULL,                                \
   NULL,                                \
   NULL,                                \
   NULL}

/* Fills in everything but `data`, which becomes NULL. A layout may pad the sizes of `scales` or
 * leave gaps by its strides, so allocate what hq_tensor_bytes() says. No `data` is used. */
HQ_API hq_status hq_quantize_outputs(const hq_tensor* x, const hq_quantize_options* options,
                                     hq_tensor* codes, hq_tensor* scales);

/* Likewise describes the scratch memory for x, with its present strides: a contiguous f32 vector,
 * which may be longer. A measured scale for the whole tensor needs some, and so do the whole rows
 * of a transposed x. Rows of more than 65,536 values are faster with it. Where the vector is empty
 * or not needed, options.workspace may be NULL. */
HQ_API hq_status hq_quantize_workspace(const hq_tensor* x, const hq_quantize_options* options,
                                       hq_tensor* workspace);

/* x is [..., M, N] in f32, f16 or bf16. `codes` has its shape, or [..., M, N/2] in 4 bits, where N
 * must be even. `scales` has the format's dtype:
 *
 *   the tensor   [1]
 *   whole rows   [..., M] or [..., M, 1]
 *   {1, B}       [..., M, ceil(N/B)]
 *   swizzled     those two sizes rounded up to 128 and to 4, each matrix contiguous
 *   {128, 128}   [..., ceil(M/128), ceil(N/128)]
 *
 * For e4m3 and e5m2 in blocks, the last two sizes of `scales` may be larger: the excess is padding,
 * and is written as 1.0. x may be [N], unless the block is {128, 128}.
 *
 * x may be transposed, with stride 1 along M and not along N, under the options that
 * hq_quantize_with_transpose() takes.
 *
 * With options.counts, the block must lie inside a row. Rows from counts[e] on are neither read nor
 * written, and nor are any rows of padding. A count outside 0 to T is clamped. */
HQ_API hq_status hq_quantize(const hq_context* context, const hq_tensor* x,
                             const hq_quantize_options* options, const hq_tensor* codes,
                             const hq_tensor* scales);

/* hq_quantize() of x, and of x with its last two dimensions exchanged, as a backward pass needs.
 * It reads x once, or twice for whole rows and the whole tensor, which need a workspace. The format
 * is e4m3 or e5m2, or int8 by whole rows. There is no options.scale or options.counts. */
HQ_API hq_status hq_quantize_with_transpose_workspace(const hq_tensor* x,
                                                      const hq_quantize_options* options,
                                                      hq_tensor* workspace);
HQ_API hq_status hq_quantize_with_transpose(const hq_context* context, const hq_tensor* x,
                                            const hq_quantize_options* options,
                                            const hq_tensor* codes, const hq_tensor* scales,
                                            const hq_tensor* codes_t, const hq_tensor* scales_t);

/* The global scale that nvfp4 should have for x: one f32. The workspace is as for hq_quantize(). */
HQ_API hq_status hq_global_scale_workspace(const hq_tensor* x, hq_tensor* workspace);
HQ_API hq_status hq_global_scale(const hq_context* context, const hq_tensor* x,
                                 const hq_tensor* global_scale, const hq_tensor* workspace);

typedef struct hq_dequantize_options {
  size_t struct_size;
  hq_block block;
  hq_format format;              /* 0 for the one that the dtypes of codes and scales tell */
  hq_scale_layout scale_layout;  /* only "swizzled" matters: strides tell the others */
  const hq_tensor* global_scale; /* the one that nvfp4 was quantized with */
} hq_dequantize_options;

/* Whole rows. */
#define HQ_DEQUANTIZE_OPTIONS_INIT \
  {sizeof(hq_dequantize_options), {1, HQ_WHOLE_ROW}, 0, HQ_SCALES_PLAIN, NULL}

/* A format, or 0, with its default block. */
#define HQ_DEQUANTIZE_OPTIONS_FOR(format) \
  {sizeof(hq_dequantize_options), {0, 0}, (format), HQ_SCALES_PLAIN, NULL}

/* y = decode(code) * scale, which saturates if both are finite. y has the shape of x, in f32, f16
 * or bf16. `scales` has a shape of hq_quantize()'s table. FP8 by {1, 128} may instead have int32
 * words of four ue8m0 bytes, [..., M, ceil(N/512)]. Its only padding is to a multiple of 4: of M
 * with {1, 128}, and of the last size with {128, 128}. Scales that the former makes square must be
 * column-major, as those of hq_fp8_quant_blockwise() are once transposed back. */
HQ_API hq_status hq_dequantize(const hq_context* context, const hq_tensor* codes,
                               const hq_tensor* scales, const hq_dequantize_options* options,
                               const hq_tensor* y);

/* The saturating cast, with no scale: code = encode(x), in the 8-bit dtype of `codes`. */
HQ_API hq_status hq_encode(const hq_context* context, const hq_tensor* x, const hq_tensor* codes);

/* TileOPs' operator: whole rows to e4m3, by the rule `divide`, with an amax floor of 1e-4. */
HQ_API hq_status hq_fp8_quant_outputs(const hq_tensor* x, hq_tensor* scales, hq_tensor* codes);
HQ_API hq_status hq_fp8_quant(const hq_context* context, const hq_tensor* x,
                              const hq_tensor* scales, const hq_tensor* codes);

/* Paddle's operator. The flags are 0 or 1. */
typedef struct hq_fp8_quant_blockwise_options {
  size_t struct_size;
  float epsilon; /* the amax floor */
  int32_t input_transpose;
  int32_t output_scale_transpose;
  int32_t return_transpose_only;
  int32_t using_pow2_scale;
  int32_t using_ue8m0_scale;
  hq_block quant_method; /* {1, 128} or {128, 128} */
  hq_dtype output_type;  /* HQ_E4M3 or HQ_E5M2 */
  int32_t reserved;      /* 0 */
} hq_fp8_quant_blockwise_options;

#define HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT \
  {sizeof(hq_fp8_quant_blockwise_options), 0.0F, 0, 1, 0, 1, 0, {1, 128}, HQ_E4M3, 0}

/* x is [M, N]. `codes_t` and `scales_t` are the result for its transpose. A pair that the options
 * do not ask for is ignored, and may be NULL. The others have exactly the sizes described here. */
HQ_API hq_status hq_fp8_quant_blockwise_outputs(const hq_tensor* x,
                                                const hq_fp8_quant_blockwise_options* options,
                                                hq_tensor* codes, hq_tensor* scales,
                                                hq_tensor* codes_t, hq_tensor* scales_t);
HQ_API hq_status hq_fp8_quant_blockwise(const hq_context* context, const hq_tensor* x,
                                        const hq_fp8_quant_blockwise_options* options,
                                        const hq_tensor* codes, const hq_tensor* scales,
                                        const hq_tensor* codes_t, const hq_tensor* scales_t);

/* ---- Quantizing the result of RMSNorm or SwiGLU ---------------------------------------------- */

/* Each gives the bytes of hq_quantize() for a tensor y that it works out from x, and takes all of
 * its options. docs/serving.md says which combinations are one kernel. The others keep y in
 * options.workspace, which the `_workspace` functions describe as hq_quantize_workspace() does. */

typedef struct hq_quantize_rms_norm_options {
  size_t struct_size;
  float epsilon;      /* finite and not negative */
  float gamma_offset; /* finite; it is added to gamma */
} hq_quantize_rms_norm_options;

#define HQ_QUANTIZE_RMS_NORM_OPTIONS_INIT {sizeof(hq_quantize_rms_norm_options), 1e-6F, 0.0F}

/* `y` is NULL or not, as it will be in the call. No `data` is used. */
HQ_API hq_status hq_quantize_rms_norm_workspace(const hq_tensor* x,
                                                const hq_quantize_options* options,
                                                const hq_tensor* y, hq_tensor* workspace);

/* x is [..., D], and hq_quantize_outputs() describes `codes` and `scales` for it. `gamma` is [D]
 * with stride 1, in the dtype of x or f32. `residual` and `y` have the shape and dtype of x, and
 * either may be NULL. x + residual is written over `residual`, and its norm to `y`. */
HQ_API hq_status hq_quantize_rms_norm(const hq_context* context, const hq_tensor* x,
                                      const hq_tensor* gamma, const hq_tensor* residual,
                                      const hq_quantize_rms_norm_options* norm,
                                      const hq_quantize_options* options, const hq_tensor* codes,
                                      const hq_tensor* scales, const hq_tensor* y);

typedef struct hq_quantize_swiglu_options {
  size_t struct_size;
  float limit;       /* positive, if there is one */
  int32_t has_limit; /* 0 or 1 */
} hq_quantize_swiglu_options;

#define HQ_QUANTIZE_SWIGLU_OPTIONS_INIT {sizeof(hq_quantize_swiglu_options), 0.0F, 0}

/* x is [..., 2H]: in each row the gates, then the ups. `codes` and `scales` are for [..., H]. */
HQ_API hq_status hq_quantize_swiglu_outputs(const hq_tensor* x, const hq_quantize_options* options,
                                            hq_tensor* codes, hq_tensor* scales);
HQ_API hq_status hq_quantize_swiglu_workspace(const hq_tensor* x,
                                              const hq_quantize_options* options,
                                              hq_tensor* workspace);
HQ_API hq_status hq_quantize_swiglu(const hq_context* context, const hq_tensor* x,
                                    const hq_quantize_swiglu_options* swiglu,
                                    const hq_quantize_options* options, const hq_tensor* codes,
                                    const hq_tensor* scales);

/* ---- RMSNorm with a static scale and offset -------------------------------------------------- */

typedef struct hq_rms_norm_quant_options {
  size_t struct_size;
  float epsilon;    /* finite and not negative */
  int32_t reserved; /* 0 */
} hq_rms_norm_quant_options;

#define HQ_RMS_NORM_QUANT_OPTIONS_INIT {sizeof(hq_rms_norm_quant_options), 1e-6F, 0}

/* x is [..., D], and `codes` has its shape, in any format. `gamma` and `beta` are [D] or [1, D]
 * with stride 1, each in the dtype of x or f32; `beta` may be NULL. `scale` (a float type) and
 * `offset` (int8 or a float type) hold one element each. */
HQ_API hq_status hq_rms_norm_quant(const hq_context* context, const hq_tensor* x,
                                   const hq_tensor* gamma, const hq_tensor* beta,
                                   const hq_tensor* scale, const hq_tensor* offset,
                                   const hq_rms_norm_quant_options* options,
                                   const hq_tensor* codes);

/* ---- Affine fake quantization ---------------------------------------------------------------- */

/* y, dy and dx have the shape and dtype of x. A zero point must be in [quant_min, quant_max]. That
 * is not checked for a tensor on a GPU, where any other value simply goes through the formula. */

typedef struct hq_per_channel_affine_options {
  size_t struct_size;
  int64_t quant_min;
  int64_t quant_max;
  int32_t axis;     /* a negative one counts from the end */
  int32_t reserved; /* 0 */
} hq_per_channel_affine_options;

#define HQ_PER_CHANNEL_AFFINE_OPTIONS_INIT {sizeof(hq_per_channel_affine_options), 0, 255, 0, 0}

/* `scale` (f32) and `zero_point` (int32, f32 or f16) are [x.sizes[axis]]. */
HQ_API hq_status hq_fake_quantize_per_channel_affine(const hq_context* context, const hq_tensor* x,
                                                     const hq_tensor* scale,
                                                     const hq_tensor* zero_point,
                                                     const hq_per_channel_affine_options* options,
                                                     const hq_tensor* y);
HQ_API hq_status hq_fake_quantize_per_channel_affine_backward(
    const hq_context* context, const hq_tensor* dy, const hq_tensor* x, const hq_tensor* scale,
    const hq_tensor* zero_point, const hq_per_channel_affine_options* options, const hq_tensor* dx);

typedef struct hq_per_tensor_affine_options {
  size_t struct_size;
  int64_t quant_min;
  int64_t quant_max;
  float scale;
  float zero_point;
  hq_dtype zero_point_dtype; /* HQ_INT32: a whole number, added after rounding; HQ_F32: before */
  int32_t reserved;          /* 0 */
} hq_per_tensor_affine_options;

#define HQ_PER_TENSOR_AFFINE_OPTIONS_INIT \
  {sizeof(hq_per_tensor_affine_options), 0, 255, 1.0F, 0.0F, HQ_INT32, 0}

HQ_API hq_status hq_fake_quantize_per_tensor_affine(const hq_context* context, const hq_tensor* x,
                                                    const hq_per_tensor_affine_options* options,
                                                    const hq_tensor* y);
HQ_API hq_status hq_fake_quantize_per_tensor_affine_backward(
    const hq_context* context, const hq_tensor* dy, const hq_tensor* x,
    const hq_per_tensor_affine_options* options, const hq_tensor* dx);

/* ---- Quantization-aware training ------------------------------------------------------------- */

/* `weight` is [N, M]; y, g and dw have its shape and dtype. `scale` and `offset` each have its
 * dtype or f32, and their gradients have their shapes and dtypes. */

typedef struct hq_qat_symmetric_options {
  size_t struct_size;
  float eps; /* finite and not negative */
  float min_v;
  float max_v;      /* at least min_v; both finite */
  int32_t reserved; /* 0 */
} hq_qat_symmetric_options;

#define HQ_QAT_SYMMETRIC_OPTIONS_INIT {sizeof(hq_qat_symmetric_options), 1e-4F, -128.0F, 127.0F, 0}

/* `scale` is [N, 1]. */
HQ_API hq_status hq_qat_symmetric_per_channel(const hq_context* context, const hq_tensor* weight,
                                              const hq_tensor* scale,
                                              const hq_qat_symmetric_options* options,
                                              const hq_tensor* y);
HQ_API hq_status hq_qat_symmetric_per_channel_backward(
    const hq_context* context, const hq_tensor* g, const hq_tensor* weight, const hq_tensor* scale,
    const hq_qat_symmetric_options* options, const hq_tensor* dw, const hq_tensor* dscale);

/* `scale` is [1, 1]. */
HQ_API hq_status hq_qat_symmetric_per_tensor(const hq_context* context, const hq_tensor* weight,
                                             const hq_tensor* scale,
                                             const hq_qat_symmetric_options* options,
                                             const hq_tensor* y);

/* Describes the scratch memory of the backward call: a contiguous f32 vector, which may be longer.
 * weight->data is not used. */
HQ_API hq_status hq_qat_symmetric_per_tensor_backward_workspace(const hq_tensor* weight,
                                                                hq_tensor* workspace);

/* g, `weight` and dw must be contiguous. This call runs a second, small kernel for the sum. */
HQ_API hq_status hq_qat_symmetric_per_tensor_backward(const hq_context* context, const hq_tensor* g,
                                                      const hq_tensor* weight,
                                                      const hq_tensor* scale,
                                                      const hq_qat_symmetric_options* options,
                                                      const hq_tensor* dw, const hq_tensor* dscale,
                                                      const hq_tensor* workspace);

typedef struct hq_qat_asymmetric_options {
  size_t struct_size;
  int64_t group_size; /* divides M */
  int32_t bit;        /* 2 to 8 */
  float eps;          /* finite and not negative */
  float clip_val;     /* finite and positive */
  int32_t reserved;   /* 0 */
} hq_qat_asymmetric_options;

#define HQ_QAT_ASYMMETRIC_OPTIONS_INIT {sizeof(hq_qat_asymmetric_options), 128, 4, 1e-4F, 0.99F, 0}

/* `scale` and `offset` are [N * M / group_size, 1]. */
HQ_API hq_status hq_qat_asymmetric_per_group(const hq_context* context, const hq_tensor* weight,
                                             const hq_tensor* scale, const hq_tensor* offset,
                                             const hq_qat_asymmetric_options* options,
                                             const hq_tensor* y);
HQ_API hq_status hq_qat_asymmetric_per_group_backward(
    const hq_context* context, const hq_tensor* g, const hq_tensor* weight, const hq_tensor* scale,
    const hq_tensor* offset, const hq_qat_asymmetric_options* options, const hq_tensor* dw,
    const hq_tensor* dscale, const hq_tensor* doffset);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*,cppcoreguidelines-macro-*,performance-enum-size) */

#endif /* HALQUANT_HALQUANT_H */
