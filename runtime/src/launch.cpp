#include "launch.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <limits>
#include <string_view>

#include "ascend/npu.h"
#include "cpu/cpu_count.h"
#include "cpu/float_mode.h"
#include "cpu/thread_pool.h"
#include "cuda/launcher.h"
#include "status.h"
#include "targets.h"

namespace hq {
namespace {

// Kernels count in int32, and round their sizes up.
constexpr int64_t kMaxSize = int64_t{1} << 30;
constexpr int64_t kMaxStride = std::numeric_limits<int32_t>::max();

// Less work than this does not pay for waking a thread.
constexpr int64_t kElementsPerThread = int64_t{1} << 16;
// Several tasks for each thread, so that a slow one does not hold up the rest.
constexpr int64_t kTasksPerThread = 8;

// A call that moves this much pushes its own outputs out of most caches.
constexpr int64_t kStreamedBytes = int64_t{64} << 20;
constexpr int64_t kLineBytes = 64;

// No caller's context has this size.
constexpr size_t kRehearsal = 0;

// In numbers, up to the 16 of the widest vector.
int alignment_of(const Grid& grid, Operand::Kind kind) {
  uint64_t bits = 16;
  for (const Operand& operand : grid.operands()) {
    if (operand.kind != kind) continue;
    const bool is_dense = kind == Operand::Kind::kDense;
    const int shift = std::countr_zero(static_cast<unsigned>(info(operand.dtype).bits));
    uint64_t offsets = reinterpret_cast<uintptr_t>(operand.data) << 3 >> shift;
    if (!is_dense) offsets |= operand.column_stride;
    for (int dim = 0; dim < grid.dims(); dim++) {
      if (grid.size(dim) > 1 && (is_dense || dim != kRowDim)) offsets |= operand.strides[dim];
    }
    // No access is wider than 16 bytes.
    bits |= offsets & (127U >> shift);
    if (!is_dense) bits |= grid.extents()[0].sizes[kRowDim];
  }
  return 1 << std::countr_zero(bits);
}

// Whether every vector is aligned, and wholly inside or outside the tensors.
bool is_aligned(const Grid& grid, int dense_alignment) {
  return (grid.width() | grid.extents()[0].last_width) % 16 == 0 && dense_alignment == 16 &&
         alignment_of(grid, Operand::Kind::kTransposed) >= 8;
}

// Writing past the caches pays only in whole lines.
bool should_stream(const Grid& grid, int64_t elements) {
  int64_t bytes = 0;
  for (const Operand& operand : grid.operands()) {
    const bool is_transposed = operand.kind == Operand::Kind::kTransposed;
    if (operand.kind == Operand::Kind::kSmall) continue;
    const int64_t bits = info(operand.dtype).bits;
    auto offsets = static_cast<int64_t>(reinterpret_cast<uintptr_t>(operand.data));
    if (is_transposed) offsets |= operand.column_stride;
    bool varies = false;
    for (int dim = 0; dim < grid.dims(); dim++) {
      const int64_t stride = grid.size(dim) > 1 ? operand.strides[dim] : 0;
      const bool has_no_gap = is_transposed ? dim == kRowDim : stride == grid.width();
      if (!has_no_gap) offsets |= stride * bits / 8;
      varies |= stride != 0;
    }
    if (varies && offsets % kLineBytes != 0) return false;
    if (varies) bytes += elements / 8 * bits;
  }
  return bytes >= kStreamedBytes;
}

// A piece of one step may start anywhere. Longer ones keep packed words and groups of blocks whole.
int64_t whole_steps(int64_t size, int64_t step) {
  const int64_t steps = ceil_div(size, step);
  return step * (steps >= 16 ? steps / 16 * 16 : steps >= 4 ? 4 : 1);
}

PieceSize largest_piece(const Grid& grid, hq_device_type device_type) {
  if (grid.reach() > kMaxSize) {
    fail(HQ_ERROR_UNSUPPORTED, "a row has ", grid.reach(), " elements; the limit is 2^30");
  }
  PieceSize piece{};
  for (int dim = 0; dim < 3; dim++) {
    piece[dim] = std::min(grid.size(dim), kMaxSize);
    if (piece[dim] == 1) continue;
    const int64_t step = dim == kRowDim ? grid.rows_per_step() : 1;
    for (const Operand& operand : grid.operands()) {
      if (std::max(std::abs(operand.strides[dim]), operand.jumps.longest(dim)) > kMaxStride) {
        piece[dim] = std::min(piece[dim], step);
      }
    }
  }
  if (grid.has_whole_rows() && piece[kBlockDim] < grid.size(kBlockDim)) {
    fail(HQ_ERROR_UNSUPPORTED,
         "the scales of a row are too far apart; the limit is 2^31 - 1 elements");
  }
  for (const Operand& operand : grid.operands()) {
    const bool steps_rows = piece[kRowDim] > 1 && !operand.counts_tiles;
    const int64_t stride = std::max(std::abs(operand.column_stride),
                                    steps_rows ? std::abs(operand.strides[kRowDim]) : 0);
    if (stride > kMaxStride) {
      fail(HQ_ERROR_UNSUPPORTED, "rows within a tile are ", stride,
           " elements apart; the limit is 2^31 - 1");
    }
  }
  if (device_type == HQ_CUDA) {
    // Blocks that go down a matrix would not stop at the end of their layer.
    if (grid.counts().exists())
      piece[kRowDim] = std::min<int64_t>(piece[kRowDim], 65536 - kTileSide);
    // The third dimension of a CUDA grid holds the batch, times the layers of a tall grid.
    const auto layers = std::bit_ceil(static_cast<uint64_t>(ceil_div(piece[kRowDim], 65535)));
    piece[kBatchDim] = std::min<int64_t>(piece[kBatchDim], 65535 / static_cast<int64_t>(layers));
  }
  return piece;
}

// Shrinks a piece, outer dimensions first, to about `elements`.
PieceSize task_piece(const Grid& grid, PieceSize piece, int64_t elements) {
  const int64_t blocks = std::max<int64_t>(elements / std::max<int64_t>(grid.width(), 1), 1);
  const int64_t matrices = blocks / piece[kBlockDim] / piece[kRowDim];
  piece[kBatchDim] = std::clamp<int64_t>(matrices, 1, piece[kBatchDim]);
  if (matrices >= 1) return piece;
  int64_t step = grid.rows_per_step();
  if (grid.can_divide_steps()) {
    // A few whole rows stream better than parts of many. Steps are powers of two.
    const auto whole_rows = static_cast<uint64_t>(std::max<int64_t>(blocks / piece[kBlockDim], 1));
    step = std::min(step, static_cast<int64_t>(std::bit_floor(whole_rows)));
  }
  const int64_t rows = std::min(step, piece[kRowDim]);
  piece[kRowDim] = std::min(piece[kRowDim], whole_steps(blocks / piece[kBlockDim], step));
  if (blocks / rows < piece[kBlockDim] && !grid.has_whole_rows())
    piece[kBlockDim] = whole_steps(blocks / rows, 1);
  return piece;
}

void observe(const hq_context& context, const Kernel& kernel) {
  if (context.observer != nullptr) {
    context.observer(context.observer_state, name_of(kernel.key.target), kernel.name);
  }
}

void launch_on_cpu(const hq_context& context, const Kernel& kernel, const Grid& grid,
                   const KernelCall& call) {
  int64_t elements = std::max<int64_t>(grid.width(), 1);
  for (int dim = 0; dim < grid.dims(); dim++) elements *= grid.size(dim);
  int64_t threads = elements / kElementsPerThread;
  PieceSize size = largest_piece(grid, HQ_CPU);
  // A simulation reads them as its chip would.
  const OperandId counts = runs_ascend_kernels(kernel.key.target) ? OperandId() : grid.counts();
  if (counts.exists()) size[kBatchDim] = 1;
  if (threads > 1) threads = std::min(threads, cpu::thread_limit(context));
  if (threads > 1) {
    const int64_t tasks = kernel.tasks_per_thread > 0 ? kernel.tasks_per_thread : kTasksPerThread;
    size = task_piece(grid, size, std::max(elements / (threads * tasks), kElementsPerThread / 2));
  }

  struct Job {
    const Kernel& kernel;
    const Grid& grid;
    const KernelCall& call;
    OperandId counts;
    PieceSize size;
    int64_t pieces;
    bool streams;
    std::atomic<int64_t> next{0};
  } job{kernel,
        grid,
        call,
        counts,
        size,
        Piece::count(grid, size),
        elements >= kElementsPerThread && should_stream(grid, elements)};
  const auto work = [](void* argument) {
    Job& shared = *static_cast<Job*>(argument);
    const cpu::DefaultFloatMode mode;
    for (int64_t index = shared.next++; index < shared.pieces; index = shared.next++) {
      Piece piece(shared.grid, shared.size, index);
      if (shared.counts.exists() && !piece.keep_rows_in_use(shared.counts)) continue;
      piece.streams = shared.streams ? 1 : 0;
      shared.call.run(shared.call.arguments, shared.kernel, piece);
    }
#if defined(__x86_64__)
    if (shared.streams) __builtin_ia32_sfence();  // Or other threads might not yet see the stores.
#endif
  };

  observe(context, kernel);
  threads = std::min(threads, job.pieces);
  if (threads <= 1) {
    work(&job);
    return;
  }
  const hq_executor executor = context.executor != nullptr ? context.executor : cpu::run_on_pool;
  executor(context.executor_state, static_cast<int32_t>(threads), work, &job);
  if (job.next < job.pieces) {
    fail(HQ_ERROR_VALUE, "context.executor returned without running the work");
  }
}

// `check` follows each launch.
template <typename Check>
void launch_on_device(const hq_context& context, const Kernel& kernel, const Grid& grid,
                      const KernelCall& call, void* user_context, int alignment,
                      const Check& check) {
  const PieceSize size = largest_piece(grid, context.device.type);
  for (int64_t index = 0, pieces = Piece::count(grid, size); index < pieces; index++) {
    Piece piece(grid, size, index);
    piece.user_context = user_context;
    piece.alignment = alignment;
    observe(context, kernel);
    call.run(call.arguments, kernel, piece);
    check();
  }
}

void launch_on_cuda(const hq_context& context, const Kernel& kernel, const Grid& grid,
                    const KernelCall& call, int alignment) {
  const cuda::Device& device = cuda::device(context.device.index);
  // The oldest target runs on every GPU as it does on its own, so that it can be tested there.
  const bool is_oldest = std::string_view(name_of(kernel.key.target)) == "cuda_sm80";
  cuda::Launcher launcher{kernel,
                          device,
                          context.stream,
                          {.is_dependent = device.has_dependent_launch && !is_oldest,
                           .is_counted = grid.counts().exists()}};
  const cuda::ContextScope scope(launcher.device);
  launch_on_device(context, kernel, grid, call, &launcher, alignment, [&] {
    if (launcher.failure) std::rethrow_exception(launcher.failure);
  });
}

void launch_on_ascend(const hq_context& context, const Kernel& kernel, const Grid& grid,
                      const KernelCall& call) {
  ascend::Launch launch = ascend::prepare_launch(context);
  launch_on_device(context, kernel, grid, call, &launch, 1, ascend::check_launch);
}

// A simulation is given the grids that a chip would be.
void launch_ascend_kernel(const hq_context& context, const Kernel& kernel, Grid grid,
                          const KernelCall& call) {
  const auto run = context.device.type == HQ_ASCEND ? launch_on_ascend : launch_on_cpu;
  const std::optional<Grid> last_block = grid.make_blocks_rows();
  run(context, kernel, grid, call);
  if (last_block) run(context, kernel, *last_block, call);
}

}  // namespace

void launch(const hq_context& context, const Grid& grid, const KernelCall& call) {
  const KernelKey key{choose_target(context), call.family, call.input, call.output};
  if (grid.is_empty()) return;
  const bool on_cuda = context.device.type == HQ_CUDA;
  // The kernels for any width take one block at a time.
  const bool ungrouped = grid.has_lone_blocks() && !runs_ascend_kernels(key.target);
  const int alignment = on_cuda ? alignment_of(grid, Operand::Kind::kDense) : 1;
  const Kernel& kernel = choose_kernel(key, grid.reach(), on_cuda && is_aligned(grid, alignment),
                                       ungrouped ? Prefer::kUngrouped : Prefer::kNarrowest);
  if (context.struct_size == kRehearsal) {
    largest_piece(grid, context.device.type);
  } else if (runs_ascend_kernels(key.target)) {
    launch_ascend_kernel(context, kernel, grid, call);
  } else if (on_cuda) {
    launch_on_cuda(context, kernel, grid, call, alignment);
  } else {
    launch_on_cpu(context, kernel, grid, call);
  }
}

hq_context rehearsal(hq_context context) {
  context.struct_size = kRehearsal;
  return context;
}

}  // namespace hq
