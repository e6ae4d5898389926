# The only list of targets and kernels. cmake/kernels.cmake expands it into the generator runs and
# the table that the runtime chooses from.

# Of the targets that a device can run, the runtime takes the last. VERIFIED goes into the README,
# through cmake/support_table.cmake.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  halquant_target(neon SCHEDULE cpu HALIDE arm-64-linux
                  VERIFIED "under emulation, with qemu")
  halquant_target(neon_fp16 SCHEDULE cpu HALIDE arm-64-linux-arm_fp16 EXTENDS neon FOR f16
                  VERIFIED "under emulation, with qemu")
else()
  # Few machines lack AVX2, so this one has only the last size class of each family.
  halquant_target(x86_64 SCHEDULE cpu HALIDE x86-64-linux WIDEST_ONLY
                  VERIFIED "on hardware")
  halquant_target(avx2 SCHEDULE cpu HALIDE x86-64-linux-sse41-avx-f16c-fma-avx2
                  VERIFIED "on hardware")
  halquant_target(avx512 SCHEDULE cpu
                  HALIDE x86-64-linux-sse41-avx-f16c-fma-avx2-avx512-avx512_skylake
                  VERIFIED "on hardware")
  halquant_target(cuda_sm80 SCHEDULE cuda HALIDE x86-64-linux-cuda-cuda_capability_80 SM 80
                  VERIFIED "on hardware, an H100, and no older GPU")
  # Only the FP8 conversions are new, so the other kernels are shared.
  halquant_target(cuda_sm89 SCHEDULE cuda HALIDE x86-64-linux-cuda-cuda_capability_86 SM 89
                  EXTENDS cuda_sm80 FOR e4m3 e5m2 mxfp8 nvfp4
                  VERIFIED "on hardware, an H100")
endif()
# Built only if HALQUANT_TARGETS names them. A simulation runs the same source on the CPU. Halide
# only lowers these, so its target is one that assumes nothing.
foreach(chip IN ITEMS a2a3 a5)
  halquant_target(ascend_${chip} SCHEDULE ascend HALIDE x86-64-linux CHIP ${chip}
                  VERIFIED "in functional simulation only: not yet compiled with CANN or run on a card")
  halquant_target(ascend_${chip}_sim SCHEDULE ascend HALIDE x86-64-linux CHIP ${chip} SIMULATED)
endforeach()

set(halves f16 bf16)
set(floats f32 ${halves})
set(common_formats e4m3 int8)
set(rare_formats e5m2 hif8)
set(formats ${common_formats} ${rare_formats})
set(tile_formats e4m3 e5m2)
set(segment_formats mxfp8 mxfp4 nvfp4)

# A family has a kernel for each input, output and size class of its schedule. Inputs and outputs are
# dtypes or formats of runtime/src/formats.h. A class is the widest block that it takes, or `any`.
# CUDA classes need 16-byte alignment, unless they end in `_unaligned`. The runtime takes the first
# class that fits. Above 256, a class is the longest row that a kernel has room to keep. A target
# may have classes of its own, in place of its schedule's.
halquant_family(encode OPERATOR encode INPUTS ${floats} OUTPUTS ${formats}
                ascend any
                cpu any
                cuda any any_unaligned)
halquant_family(maximum OPERATOR maximum INPUTS ${floats} OUTPUTS f32
                ascend any
                cpu any
                cuda any any_unaligned)
halquant_family(tile_maxima OPERATOR tile_maxima INPUTS ${floats} OUTPUTS f32
                ascend 128
                cpu 128
                cuda 128 128_unaligned)

halquant_family(dequantize OPERATOR dequantize INPUTS ${common_formats} OUTPUTS ${floats}
                ascend 128 any
                cpu 32 any
                cuda 64 any any_unaligned)
halquant_family(dequantize OPERATOR dequantize INPUTS int4 OUTPUTS ${floats}
                ascend 128
                cpu 32 any
                cuda 64 any any_unaligned)
halquant_family(dequantize OPERATOR dequantize INPUTS ${rare_formats} OUTPUTS ${floats}
                ascend 128 any
                cpu any
                cuda any any_unaligned)
halquant_family(dequantize_segments OPERATOR dequantize INPUTS ${segment_formats} OUTPUTS ${floats}
                ascend 128
                cpu 128
                cuda 128 128_unaligned)
halquant_family(quantize_segments OPERATOR quantize INPUTS ${floats} OUTPUTS ${segment_formats}
                ascend 128
                cpu 128
                cuda 128 128_unaligned)
# Rows of 32 and 64 are attention's heads.
halquant_family(quantize_rows OPERATOR quantize INPUTS ${halves} OUTPUTS ${common_formats}
                ascend 128 any
                cpu 32 64 128 any
                cuda 64 128 1024 16384 any 32_unaligned 128_unaligned any_unaligned)
halquant_family(quantize_rows OPERATOR quantize INPUTS f32 OUTPUTS ${common_formats}
                ascend 128 any
                cpu 32 64 128 any
                cuda 64 128 any 32_unaligned 128_unaligned any_unaligned)
halquant_family(quantize_rows OPERATOR quantize INPUTS ${floats} OUTPUTS ${rare_formats}
                ascend 128 any
                cpu 128 any
                cuda 128 any 128_unaligned any_unaligned)
halquant_family(quantize_rows OPERATOR quantize INPUTS ${floats} OUTPUTS int4
                ascend 128
                cpu 32 64 128
                cuda 32 64 128 128_unaligned)
# A target without a SHORTCUT does the same work with its other kernels.
halquant_family(quantize_short_rows OPERATOR short_rows INPUTS ${floats} OUTPUTS ${common_formats}
                SHORTCUT
                cpu any)
halquant_family(quantize_tiles OPERATOR quantize INPUTS ${floats} OUTPUTS ${tile_formats}
                PARAMETERS tiles=true
                ascend 128
                cpu 128
                cuda 128 128_unaligned)
halquant_family(quantize_rows_and_transpose OPERATOR quantize
                INPUTS ${floats} OUTPUTS ${tile_formats} int8
                PARAMETERS transposed=true
                ascend 128
                cpu 128
                cuda 128 128_unaligned)
halquant_family(quantize_tiles_and_transpose OPERATOR quantize
                INPUTS ${floats} OUTPUTS ${tile_formats}
                PARAMETERS tiles=true transposed=true
                ascend 128
                cpu 128
                cuda 128 128_unaligned)

halquant_family(rms_norm_quant OPERATOR rms_norm_quant INPUTS ${floats} OUTPUTS ${common_formats}
                ascend any
                cpu 128 any
                cuda 256 any any_unaligned)
halquant_family(rms_norm_quant OPERATOR rms_norm_quant INPUTS ${floats} OUTPUTS ${rare_formats}
                ascend any
                cpu any
                cuda any any_unaligned)

# A producer alone, and fused with the quantizers that runtime/src/ops/produced.cpp lists too.
# Without OUTPUTS, a kernel's output has the dtype of its input. A GPU before sm_89 cannot multiply
# FP8, so one class of those kernels will do for it.
halquant_family(rms_norm OPERATOR rms_norm INPUTS ${floats}
                ascend any
                cpu any
                cuda 16384 any_unaligned)
halquant_family(swiglu OPERATOR swiglu INPUTS ${floats}
                ascend any
                cpu any
                cuda any any_unaligned)
halquant_family(rms_norm_tensor OPERATOR rms_norm INPUTS ${halves} OUTPUTS e4m3
                PARAMETERS epilogue=given_scale
                ascend any
                cpu any
                cuda 16384 any_unaligned
                cuda_sm80 any_unaligned)
halquant_family(swiglu_tensor OPERATOR swiglu INPUTS ${halves} OUTPUTS e4m3
                PARAMETERS epilogue=given_scale
                ascend any
                cpu any
                cuda any any_unaligned
                cuda_sm80 any_unaligned)
set(formats_by_row e4m3 int8)
set(for_sm80 "cuda_sm80\;any_unaligned" "")
foreach(format own_classes IN ZIP_LISTS formats_by_row for_sm80)
  halquant_family(rms_norm_rows OPERATOR rms_norm INPUTS ${halves} OUTPUTS ${format}
                  PARAMETERS epilogue=rows
                  ascend any
                  cpu 16384 any
                  cuda 16384 any_unaligned
                  ${own_classes})
  halquant_family(swiglu_rows OPERATOR swiglu INPUTS ${halves} OUTPUTS ${format}
                  PARAMETERS epilogue=rows
                  ascend any
                  cpu 32768 any
                  cuda 16384 32768 any_unaligned
                  ${own_classes})
endforeach()
set(families blocks segments)
set(outputs e4m3 "mxfp8\;nvfp4")
foreach(family output IN ZIP_LISTS families outputs)
  halquant_family(rms_norm_${family} OPERATOR rms_norm INPUTS ${halves} OUTPUTS ${output}
                  PARAMETERS epilogue=blocks
                  ascend any
                  cpu any
                  cuda 16384 any_unaligned
                  cuda_sm80 any_unaligned)
  halquant_family(swiglu_${family} OPERATOR swiglu INPUTS ${halves} OUTPUTS ${output}
                  PARAMETERS epilogue=blocks
                  ascend 128
                  cpu 128
                  cuda 128 128_unaligned
                  cuda_sm80 128_unaligned)
endforeach()

foreach(direction IN ITEMS forward backward)
  halquant_family(affine_${direction} OPERATOR affine INPUTS ${floats}
                  PARAMETERS direction=${direction}
                  ascend any
                  cpu any
                  cuda any any_unaligned)
  halquant_family(affine_columns_${direction} OPERATOR affine INPUTS ${floats}
                  PARAMETERS direction=${direction} per_column=true
                  ascend any
                  cpu any
                  cuda any any_unaligned)
endforeach()

halquant_family(qat_symmetric_forward OPERATOR qat INPUTS ${floats}
                ascend any
                cpu any
                cuda any any_unaligned)
halquant_family(qat_asymmetric_forward OPERATOR qat INPUTS ${floats}
                PARAMETERS asymmetric=true
                ascend 128 any
                cpu 32 any
                cuda 64 any any_unaligned)
halquant_family(qat_symmetric_backward OPERATOR qat INPUTS ${floats}
                PARAMETERS direction=backward
                ascend any
                cpu 128 any
                cuda 128 any any_unaligned)
halquant_family(qat_asymmetric_backward OPERATOR qat INPUTS ${floats}
                PARAMETERS direction=backward asymmetric=true
                ascend 128 any
                cpu 32 64 128 any
                cuda 32 64 128 256 any any_unaligned)
halquant_family(total OPERATOR total INPUTS f32 OUTPUTS ${floats}
                ascend any
                cpu any
                cuda any_unaligned)
