// What is benchmarked: each operator as its Usage says, and the shapes of other libraries.
#pragma once

#include <vector>

#include "bench/harness/workloads.h"

namespace bench {

enum class Group {
  kMemory,     // Every operator, on a tensor far larger than the cache.
  kDtypes,     // The main ones from other dtypes,
  kShortRows,  // with short rows,
  kRagged,     // and with ragged edges.
  kWidths,     // As many values, in rows from 1 to all of them.
  kUpstream,   // The shapes that other libraries test.
  kSizes,      // From one row to ten times the usual size.
  kThreads,    // On fewer than all threads.
  kCall,       // So small that only the cost of a call counts.
  kExperts,    // With counts, in place of kMemory.
  kDecode,     // As a serving engine calls them, from one token to a long prompt.
};

const char* name_of(Group group);

struct Entry {
  Group group;
  harness::Workload workload;
  size_t calls = 0;  // In Group::kDecode, those of one replay.
};

// The shape in Group::kMemory of the operators that have none of their own.
harness::Shape usual_shape(hq_device_type device);

// As many elements, in other rows.
harness::Shape with_columns(harness::Shape shape, int64_t columns);

// Each workload comes once, in the first group that it belongs to. Group::kDecode may have it
// again, since that is timed in another way. A GPU has 0 threads.
std::vector<Entry> workload_list(harness::Shape usual, int64_t all_threads);

}  // namespace bench
