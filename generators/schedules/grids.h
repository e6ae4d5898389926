// The grids that the schedules want, where a call leaves a choice. The runtime reads this too.
#pragma once

#include <halquant/halquant.h>

#include <algorithm>
#include <cstdint>

namespace hq {

struct GridChoices {
  int64_t longest_map_row;  // A longer row of a map is cut into blocks of the next width.
  int64_t map_width;
  int64_t column_map_width;
  // Short blocks go in groups: of neighbours in a row, or else of rows.
  bool groups_blocks;
};

// On a GPU a block is one vector for each of a few threads. Elsewhere it only has to be short
// enough for a long row to be shared out.
inline constexpr GridChoices kCpuGrids{32768, 4096, 1024, true};
inline constexpr GridChoices kCudaGrids{512, 128, 256, false};

constexpr const GridChoices& grids_for(hq_device_type device) {
  return device == HQ_CUDA ? kCudaGrids : kCpuGrids;
}

// A kernel works out a column map's parameters each time that it runs, so it should see many rows.
inline constexpr int64_t kColumnMapRowsPerRun = 256;

// A wider size class is the longest row that a kernel has room to keep, and no fixed width.
inline constexpr int kWidestFixedClass = 256;

// A CPU takes rows of less than 128 values so many at a time, if they lie end to end.
inline constexpr int kShortRowsPerBlock = 64;

// A longer row is measured in pieces, by a kernel of its own.
inline constexpr int64_t kLongestUncutRow = 65536;

// Fewer blocks than this would leave a CPU's group partly empty.
inline constexpr int64_t kFullGroup = 8;

// A thread block that ends at once still takes half the time of a small one that works. So with
// counts each goes through up to 32 tasks, as long as that leaves blocks enough to fill a GPU.
constexpr int counted_grid_rows(int tasks, int64_t blocks_per_grid_row) {
  const auto to_fill = static_cast<int>(4096 / blocks_per_grid_row);
  return std::clamp(to_fill, (tasks + 31) / 32, tasks);
}

// The values of a first pass's maximum: as many as a GPU's largest thread block has in flight.
inline constexpr int64_t kValuesPerMaximum = 16384;

}  // namespace hq
