add_library(halquant STATIC
  src/arguments.cpp
  src/ascend/npu.cpp
  src/cpu/cpu_count.cpp
  src/cpu/thread_pool.cpp
  src/cuda/device.cpp
  src/cuda/launcher.cpp
  src/grid.cpp
  src/kernels.cpp
  src/launch.cpp
  src/ops/affine.cpp
  src/ops/dequantize.cpp
  src/ops/encode.cpp
  src/ops/maximum.cpp
  src/ops/produced.cpp
  src/ops/qat.cpp
  src/ops/quantization.cpp
  src/ops/quantize.cpp
  src/ops/rms_norm.cpp
  src/ops/rms_norm_quant.cpp
  src/ops/scales.cpp
  src/ops/quantize_with_transpose.cpp
  src/ops/swiglu.cpp
  src/ops/transposing.cpp
  src/overlap.cpp
  src/piece.cpp
  src/presets/fp8_quant.cpp
  src/presets/fp8_quant_blockwise.cpp
  src/status.cpp
  src/targets.cpp
  src/tensor.cpp)
add_library(halquant::halquant ALIAS halquant)
target_include_directories(halquant PUBLIC include PRIVATE src "${PROJECT_SOURCE_DIR}")
target_compile_features(halquant INTERFACE cxx_std_20)
# Only for the layout of halide_buffer_t: nothing of Halide is linked.
target_include_directories(halquant SYSTEM PRIVATE "${HALQUANT_HALIDE_INCLUDE_DIR}")
target_compile_definitions(halquant PRIVATE HALQUANT_VERSION="${PROJECT_VERSION}")
target_link_libraries(halquant PRIVATE halquant_kernels halquant_cann Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(halquant PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# objcopy cannot make a unique symbol local, which cmake/libraries.cmake needs.
target_compile_options(halquant PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
