#include "launch.h"

#include <HalideRuntime.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <limits>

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
constexpr int64_t kElementsAThread = int64_t{1} << 16;
// Several tasks a thread, so that a slow one does not hold up the rest.
constexpr int64_t kTasksAThread = 8;

// The part of the grid that one run of a kernel covers, in its three dimensions.
using Piece = std::array<int64_t, 3>;

// In elements, up to the 16 of the widest vector.
int alignment_of(const Grid& grid, Operand::Kind kind) {
  uint64_t bits = 16;
  for (const Operand& operand : grid.operands()) {
    if (operand.kind != kind) continue;
    const bool is_dense = kind == Operand::Kind::kDense;
    const int shift = std::countr_zero(static_cast<unsigned>(operand.element_bytes));
    uint64_t offsets = reinterpret_cast<uintptr_t>(operand.data) >> shift;
    if (!is_dense) offsets |= operand.column_stride;
    for (int dim = 0; dim < grid.dims(); dim++) {
      if (grid.size(dim) > 1 && (is_dense || dim != kRowDim)) offsets |= operand.strides[dim];
    }
    // No access is wider than 16 bytes.
    bits |= offsets & (15U >> shift);
    if (!is_dense) bits |= grid.extents()[0].sizes[kRowDim];
  }
  return 1 << std::countr_zero(bits);
}

// Whether every vector is aligned, and wholly inside or outside the tensors.
bool is_aligned(const Grid& grid) {
  return (grid.width() | grid.extents()[0].last_width) % 16 == 0 &&
         alignment_of(grid, Operand::Kind::kDense) == 16 &&
         alignment_of(grid, Operand::Kind::kTransposed) >= 8;
}

// A piece of one step may start anywhere. Longer ones keep packed words and groups of blocks whole.
int64_t whole_steps(int64_t size, int64_t step) {
  const int64_t steps = ceil_div(size, step);
  return step * (steps >= 16 ? steps / 16 * 16 : steps >= 4 ? 4 : 1);
}

Piece largest_piece(const Grid& grid, hq_device_type device_type) {
  if (grid.width() > kMaxSize) {
    fail(HQ_ERROR_UNSUPPORTED, "a row has ", grid.width(), " elements; the limit is 2^30");
  }
  Piece piece{};
  for (int dim = 0; dim < 3; dim++) {
    piece[dim] = std::min(grid.size(dim), kMaxSize);
    if (piece[dim] == 1) continue;
    const int64_t step = dim == kRowDim ? grid.rows_a_step() : 1;
    for (const Operand& operand : grid.operands()) {
      if (std::abs(operand.strides[dim]) > kMaxStride) piece[dim] = std::min(piece[dim], step);
    }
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
    // The third dimension of a CUDA grid holds the batch, times the layers of a tall grid.
    const auto layers = std::bit_ceil(static_cast<uint64_t>(ceil_div(piece[kRowDim], 65535)));
    piece[kBatchDim] = std::min<int64_t>(piece[kBatchDim], 65535 / static_cast<int64_t>(layers));
  }
  return piece;
}

// Shrinks a piece, outer dimensions first, to about `elements`.
Piece task_piece(const Grid& grid, Piece piece, int64_t elements) {
  const int64_t blocks = std::max<int64_t>(elements / std::max<int64_t>(grid.width(), 1), 1);
  const int64_t matrices = blocks / piece[kBlockDim] / piece[kRowDim];
  piece[kBatchDim] = std::clamp<int64_t>(matrices, 1, piece[kBatchDim]);
  if (matrices >= 1) return piece;
  int64_t step = grid.rows_a_step();
  if (grid.can_divide_steps()) {
    // A few whole rows stream better than parts of many. Steps are powers of two.
    const auto whole_rows = static_cast<uint64_t>(std::max<int64_t>(blocks / piece[kBlockDim], 1));
    step = std::min(step, static_cast<int64_t>(std::bit_floor(whole_rows)));
  }
  const int64_t rows = std::min(step, piece[kRowDim]);
  piece[kRowDim] = std::min(piece[kRowDim], whole_steps(blocks / piece[kBlockDim], step));
  if (blocks / rows < piece[kBlockDim]) piece[kBlockDim] = whole_steps(blocks / rows, 1);
  return piece;
}

class Run {
 public:
  Run(const Kernel& kernel, const Grid& grid, std::initializer_list<const void*> scalars,
      const Piece& piece, int alignment = 1)
      : kernel_(kernel), grid_(grid), scalars_(scalars), piece_(piece), alignment_(alignment) {
    for (int dim = 0; dim < grid.dims(); dim++) {
      if (grid.size(dim) > step(dim)) pieces_ *= ceil_div(grid.size(dim), step(dim));
    }
  }

  int64_t pieces() const { return pieces_; }

  void run_piece(int64_t index, void* user_context) const {
    std::array<int64_t, kMaxDims> origin{};
    for (int dim = 0; index > 0; dim++) {
      const int64_t count = ceil_div(grid_.size(dim), step(dim));
      origin[dim] = index % count * step(dim);
      index /= count;
    }

    std::array<int32_t, 4 + 3 * kMaxExtents> sizes{
        static_cast<int32_t>(grid_.width()), within(kBatchDim, grid_.size(kBatchDim), origin),
        static_cast<int32_t>(origin[kBlockDim]), alignment_};
    size_t size_count = 4;
    for (const Extent& extent : grid_.extents()) {
      const bool has_last = origin[kBlockDim] + piece_[kBlockDim] >= extent.sizes[kBlockDim];
      sizes[size_count++] = static_cast<int32_t>(has_last ? extent.last_width : grid_.width());
      for (const int dim : {kBlockDim, kRowDim}) {
        sizes[size_count++] = within(dim, extent.sizes[dim], origin);
      }
    }

    // Filled below as far as they are used; clearing them would show in the time of a small call.
    std::array<void*, 48> arguments;
    std::array<halide_buffer_t, kMaxOperands> buffers;
    alignas(halide_dimension_t) std::array<std::array<int32_t, 16>, kMaxOperands> dimensions;
    size_t count = 0;
    arguments[count++] = static_cast<void*>(&user_context);
    for (size_t n = 0; n < size_count; n++) arguments[count++] = &sizes[n];
    for (const void* scalar : scalars_) arguments[count++] = const_cast<void*>(scalar);
    for (size_t n = 0; n < grid_.operands().size(); n++) {
      const Operand& operand = grid_.operands()[n];
      // A stride that does not fit is one along which the piece takes no step.
      const auto stride = [&](int dim) { return static_cast<int32_t>(operand.strides[dim]); };
      dimensions[n] = {0,
                       0,
                       static_cast<int32_t>(operand.column_stride),
                       0,
                       0,
                       0,
                       stride(kBlockDim),
                       0,
                       0,
                       0,
                       stride(kRowDim),
                       0,
                       0,
                       0,
                       stride(kBatchDim),
                       0};
      buffers[n].host = reinterpret_cast<uint8_t*>(operand.data) + offset_of(operand, origin);
      buffers[n].device = reinterpret_cast<uintptr_t>(buffers[n].host);
      buffers[n].dim = reinterpret_cast<halide_dimension_t*>(dimensions[n].data());
      arguments[count++] = &buffers[n];
    }
    kernel_.function(arguments.data());
  }

 private:
  int64_t step(int dim) const { return dim < 3 ? piece_[dim] : 1; }

  int32_t within(int dim, int64_t size, const std::array<int64_t, kMaxDims>& origin) const {
    return static_cast<int32_t>(std::clamp<int64_t>(size - origin[dim], 0, piece_[dim]));
  }

  int64_t offset_of(const Operand& operand, const std::array<int64_t, kMaxDims>& origin) const {
    int64_t bytes = 0;
    for (int dim = 0; dim < grid_.dims(); dim++) {
      int64_t index =
          dim == kRowDim && operand.counts_tiles ? origin[dim] / kTileSide : origin[dim];
      if (dim == operand.packed_dim) {
        bytes += index % 4;
        index /= 4;
      }
      bytes += index * operand.strides[dim] * operand.element_bytes;
    }
    return bytes;
  }

  const Kernel& kernel_;
  const Grid& grid_;
  std::initializer_list<const void*> scalars_;
  Piece piece_;
  int32_t alignment_;  // Only CUDA kernels read it.
  int64_t pieces_ = 1;
};

void observe(const hq_context& context, const Kernel& kernel) {
  if (context.observer != nullptr) {
    context.observer(context.observer_state, name_of(kernel.key.target), kernel.name);
  }
}

void launch_on_cpu(const hq_context& context, const Kernel& kernel, const Grid& grid,
                   std::initializer_list<const void*> scalars) {
  int64_t elements = std::max<int64_t>(grid.width(), 1);
  for (int dim = 0; dim < grid.dims(); dim++) elements *= grid.size(dim);
  int64_t threads = elements / kElementsAThread;
  Piece piece = largest_piece(grid, HQ_CPU);
  if (threads > 1) threads = std::min(threads, cpu::thread_limit(context));
  if (threads > 1) {
    const int64_t tasks = kernel.tasks_a_thread > 0 ? kernel.tasks_a_thread : kTasksAThread;
    piece = task_piece(grid, piece, std::max(elements / (threads * tasks), kElementsAThread / 2));
  }

  struct Shared {
    Run run;
    std::atomic<int64_t> next{0};
  } shared{Run(kernel, grid, scalars, piece)};
  const auto work = [](void* argument) {
    auto& [run, next] = *static_cast<Shared*>(argument);
    const cpu::DefaultFloatMode mode;
    for (int64_t index = next++; index < run.pieces(); index = next++) {
      run.run_piece(index, nullptr);
    }
  };

  observe(context, kernel);
  threads = std::min(threads, shared.run.pieces());
  if (threads <= 1) {
    work(&shared);
    return;
  }
  const hq_executor executor = context.executor != nullptr ? context.executor : cpu::run_on_pool;
  executor(context.executor_state, static_cast<int32_t>(threads), work, &shared);
  if (shared.next < shared.run.pieces()) {
    fail(HQ_ERROR_VALUE, "context.executor returned without running the work");
  }
}

void launch_on_cuda(const hq_context& context, const Kernel& kernel, const Grid& grid,
                    std::initializer_list<const void*> scalars) {
  const Run run(kernel, grid, scalars, largest_piece(grid, HQ_CUDA),
                alignment_of(grid, Operand::Kind::kDense));
  cuda::Launcher launcher{kernel, cuda::device(context.device.index), context.stream};
  const cuda::ContextScope scope(launcher.device);
  for (int64_t index = 0; index < run.pieces(); index++) {
    observe(context, kernel);
    run.run_piece(index, &launcher);
    if (launcher.failure) std::rethrow_exception(launcher.failure);
  }
}

void launch_on_ascend(const hq_context& context, const Kernel& kernel, const Grid& grid,
                      std::initializer_list<const void*> scalars) {
  const Run run(kernel, grid, scalars, largest_piece(grid, HQ_ASCEND));
  ascend::Launch launch = ascend::prepare_launch(context);
  for (int64_t index = 0; index < run.pieces(); index++) {
    observe(context, kernel);
    run.run_piece(index, &launch);
    ascend::check_launch();
  }
}

// A simulation is given the grids that a chip would be.
void launch_ascend_kernel(const hq_context& context, const Kernel& kernel, Grid grid,
                          std::initializer_list<const void*> scalars) {
  const auto run = context.device.type == HQ_ASCEND ? launch_on_ascend : launch_on_cpu;
  const std::optional<Grid> last_block = grid.turn_blocks_into_rows();
  run(context, kernel, grid, scalars);
  if (last_block) run(context, kernel, *last_block, scalars);
}

}  // namespace

void launch(const hq_context& context, const Variant& variant, const Grid& grid,
            std::initializer_list<const void*> scalars) {
  const KernelKey key{choose_target(context), variant.family, variant.input, variant.output};
  if (grid.is_empty()) return;
  const bool on_cuda = context.device.type == HQ_CUDA;
  // The kernels for any width take one block at a time.
  const bool ungrouped = grid.has_lone_blocks() && !runs_ascend_kernels(key.target);
  const Kernel& kernel =
      choose_kernel(key, ungrouped ? kMaxSize : grid.width(), on_cuda && is_aligned(grid));
  if (runs_ascend_kernels(key.target)) return launch_ascend_kernel(context, kernel, grid, scalars);
  (on_cuda ? launch_on_cuda : launch_on_cpu)(context, kernel, grid, scalars);
}

}  // namespace hq
