// From a lowered Halide pipeline to PTO-ISA source for Ascend's vector cores.
#pragma once

#include <Halide.h>

#include <string>

namespace hq::gen::ascend {

// A schedule gives these names to its innermost loops, which must have constant extents. What they
// enclose becomes instructions on whole tiles. Halide's own vectors have only one dimension.
inline constexpr const char* kRowLoop = "tile_row";
inline constexpr const char* kColumnLoop = "tile_column";

// Calls that a kernel makes to learn which core it is on, and how many there are.
inline constexpr const char* kCoreIndex = "hq_core_index";
inline constexpr const char* kCoreCount = "hq_core_count";

// Turns each nest of parallel loops into one loop, of this name, over the tasks of this core.
inline constexpr const char* kTaskLoop = "iteration";
Halide::Internal::Stmt spread_over_cores(const Halide::Internal::Stmt& stmt);

// Throws, and names the construct or the broken rule, unless the kernel suits the chip.
std::string emit_source(const Halide::Internal::LoweredFunc& function, const std::string& chip);

// The Cost of cost.h as JSON, for blocks of that width or, with 0, whole rows.
std::string report_cost(const Halide::Internal::LoweredFunc& function, const std::string& chip,
                        int block_width);

}  // namespace hq::gen::ascend
