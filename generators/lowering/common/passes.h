// The last steps of lowering, which replace the markers.
#pragma once

#include <Halide.h>

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace hq::gen {

// A pass that adds only speed changes no byte, so no test would notice if it stopped matching. This
// ends the generation instead.
struct PassCheck {
  Halide::Internal::Stmt changed(const std::string& pass, const Halide::Internal::Stmt& before,
                                 Halide::Internal::Stmt after) const {
    if (is_on && after.same_as(before)) throw std::logic_error(pass + " found nothing to do");
    return after;
  }

  bool is_on;
};

// Turns each access to nibbles into one to half as many bytes, with a marker that packs or unpacks.
Halide::Internal::Stmt access_nibbles_as_bytes(const Halide::Internal::Stmt& stmt);

// Moves the choices of uniform_select() out of serial loops. With `joins`, the steps of an unrolled
// one share theirs too.
Halide::Internal::Stmt unswitch_loops(const Halide::Internal::Stmt& kernel, bool joins = false);

// A task is what one thread block or one core takes at a time. Kernels that take counts have
// parallel loops over matrices, then over the tasks along their rows, and then perhaps over blocks.
struct RowCounts {
  Halide::Expr are_given;
  std::function<Halide::Expr(const Halide::Expr& matrix)> rows_in_use;  // If they are.
  Halide::Expr rows_per_task;
};

// Replaces rows_in_use(), which each matrix works out once, and skips the tasks that lie beyond it.
// `after_task` follows each of the others.
Halide::Internal::Stmt skip_unused_tasks(const Halide::Internal::Stmt& stmt,
                                         const RowCounts& counts,
                                         const Halide::Internal::Stmt& after_task = {});

// ---- CPUs

constexpr int kLineBytes = 64;  // Of a CPU's cache.

// While each vector of `stage` is stored, `buffer` is fetched `distance` elements ahead of where
// that store reads or writes it. A distance of 0 fetches nothing.
struct Prefetch {
  std::string stage;
  std::string buffer;
  Halide::Expr distance;
  int cache_level;  // 1 or 2
};

// The loop of `stage` that never_partition() marks. In the expressions, the variable `member`
// counts its iterations, and any other is that of an enclosing loop.
struct TileLoop {
  struct Fetch {
    std::string buffer;
    Halide::Expr offset;  // In bytes.
  };

  std::string stage;
  Halide::Expr iterations;          // At most.
  std::vector<Fetch> fetches = {};  // In each iteration.
  int cache_level = 2;
};

// What a schedule for a CPU decides, and Halide has no directive for.
struct CpuLowering {
  std::vector<Prefetch> prefetches;
  std::vector<TileLoop> tile_loops;
  std::vector<std::string> streamed_outputs;
  bool shuffles_are_cheap = false;  // For in_lane_pairs().
  bool pairs_lanes = false;         // That pass runs on any kernel, and must change this one.
  bool pairs_bytes = false;
  bool adds_eights = false;
  bool transposes_bytes = false;
  std::string divides_early;  // The loop for divide_early(), if any.
};

Halide::Internal::Stmt lower_for_cpu(const Halide::Internal::Stmt& stmt,
                                     const Halide::Target& target, const CpuLowering& choices,
                                     const Halide::Expr& streams, PassCheck check);

Halide::Internal::Stmt lower_masks(const Halide::Internal::Stmt& stmt,
                                   const Halide::Target& target);

// Replaces the markers of access_nibbles_as_bytes() by shifts within wider lanes.
Halide::Internal::Stmt pack_nibbles_in_lanes(const Halide::Internal::Stmt& stmt);

Halide::Internal::Stmt add_prefetch(const Halide::Internal::Stmt& stmt, const Prefetch& wanted);

// `offset` counts bytes.
Halide::Internal::Stmt prefetch(const std::string& buffer, const Halide::Expr& offset,
                                int cache_level);

Halide::Internal::Stmt rewrite_tile_loops(Halide::Internal::Stmt stmt,
                                          const std::vector<TileLoop>& loops);

// Gives the vectors that are stored cheaper changes of width.
Halide::Internal::Stmt in_lane_pairs(const Halide::Internal::Stmt& stmt,
                                     const Halide::Target& target, bool shuffles_are_cheap);

// The same for bytes that are worked out from several parts of 16-bit lanes.
Halide::Internal::Stmt in_byte_pairs(const Halide::Internal::Stmt& stmt,
                                     const Halide::Target& target);

// Speeds up the interleaving of rows of this many bytes, if their count is a multiple of it too.
constexpr int kSquareSide = 16;
Halide::Internal::Stmt transpose_bytes_by_zipping(const Halide::Internal::Stmt& stmt);

// Speeds up AVX2's sums of this many neighbours, which is as many floats as a register holds.
constexpr int kEight = 8;
Halide::Internal::Stmt add_eights_in_register_halves(const Halide::Internal::Stmt& stmt);

// Works on the interior copy of `loop`, whose steps must not read what earlier ones store.
Halide::Internal::Stmt divide_early(const Halide::Internal::Stmt& stmt, const std::string& loop);

Halide::Internal::Stmt tune_for_x86(const Halide::Internal::Stmt& stmt,
                                    const Halide::Target& target);

// From AVX2 on, an aligned vector of these outputs goes past the caches if `streams`, an int32, is
// 1. finish_x86_assembly() gives the instruction.
bool has_streaming_stores(const Halide::Target& target);
Halide::Internal::Stmt add_streaming_stores(const Halide::Internal::Stmt& stmt,
                                            const std::vector<std::string>& outputs,
                                            const Halide::Expr& streams);
std::string finish_x86_assembly(const std::string& assembly);

// For x86 Halide turns a <= b into !(a > b), which is true of a NaN. This is needed for the right
// bytes.
Halide::Internal::Stmt keep_comparisons_ordered(const Halide::Internal::Stmt& stmt);

// ---- CUDA

// On a GPU, each vector of `input` that a first pass reads has its like fetched, some rows further
// on.
struct RowPrefetch {
  Halide::ImageParam input;
  Halide::Expr rows;
  Halide::Expr rows_ahead;
};

// A byte of an output that a thread fetches into the second-level cache as it starts. In these
// expressions the variable i counts threads, and b, y and z count blocks.
struct BlockPrefetch {
  std::string output;
  Halide::Expr wanted;
  Halide::Expr offset;
};

// What a schedule for a GPU decides, and Halide has no directive for.
struct GpuChoices {
  int registers = 0;  // The most that a thread may use.
  // Accesses then share the work on their addresses, which each otherwise does behind its mask.
  // That takes fewer instructions and more registers.
  bool early_addresses = false;
  // The outputs share all their loops, so the tests that Halide puts around each are always true.
  // They would keep a thread's loads and registers apart.
  bool drops_guards = false;
  bool keeps_words = false;    // For keep_halves_in_words().
  bool joins_choices = false;  // For unswitch_loops().
  std::optional<RowPrefetch> row_prefetch;
  std::optional<BlockPrefetch> block_prefetch;
};

Halide::Internal::Stmt add_block_prefetch(const Halide::Internal::Stmt& kernel,
                                          const BlockPrefetch& wanted);
Halide::Internal::Stmt add_row_prefetch(const Halide::Internal::Stmt& kernel,
                                        const RowPrefetch& wanted);
Halide::Internal::Stmt bind_row_prefetch(const Halide::Internal::Stmt& launch,
                                         const RowPrefetch& wanted);

// With an undefined `vectors_are_aligned` every vector is aligned to its size, and lies wholly
// inside or outside its tensor. Otherwise the kernel tests that condition and the edges as it runs.
Halide::Internal::Stmt lower_for_cuda(const Halide::Internal::Stmt& stmt,
                                      const Halide::Expr& vectors_are_aligned,
                                      const GpuChoices& choices,
                                      const std::optional<RowCounts>& counts, PassCheck check);

// A grid has at most 65,535 rows, so a taller one is cut into layers, which share the third
// dimension with the batch. The last layer may overhang: every access is masked.
Halide::Internal::Stmt fold_tall_grid(const Halide::Internal::Stmt& kernel);

// Turns each vector access into words, and the arithmetic between them into scalars.
Halide::Internal::Stmt lower_vectors(const Halide::Internal::Stmt& kernel, bool aligned,
                                     bool early_addresses);

// Stages of 16-bit values in registers, which are stored as vectors, become stages of words. LLVM
// would give each half a register, and spend an instruction on each.
Halide::Internal::Stmt keep_halves_in_words(const Halide::Internal::Stmt& kernel);

// Replaces across_row() by shuffles within the warps, and a meeting in shared memory.
Halide::Internal::Stmt reduce_across_rows(const Halide::Internal::Stmt& kernel);

// Gives each straight run of a kernel's code a version without masks, for the threads that need
// none.
Halide::Internal::Stmt add_interior_versions(const Halide::Internal::Stmt& kernel,
                                             const Halide::Expr& vectors_are_aligned);

Halide::Internal::Stmt prune_barriers(const Halide::Internal::Stmt& kernel);

// Makes a lowered module ready for the runtime's launcher, and for GPUs of compute capability `sm`
// and later. Returns its PTX.
std::string finish_cuda_module(Halide::Module& module, int sm);

}  // namespace hq::gen
