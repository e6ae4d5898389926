// Reading, computing and writing overlap because each thread does all three for bands of its own:
// while one waits for the disk, the others compute.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace cli {

// The threads to use if each holds buffers of `bytes_each`. `wanted` is 0 for the default.
size_t worker_count(size_t wanted, uint64_t bytes_each);

// Calls work(worker, job) for each job below `jobs`, starting them in order. After a failure no
// job starts, and the exception of the earliest job is thrown, whatever the number of workers.
void run_jobs(size_t workers, size_t jobs, const std::function<void(size_t, size_t)>& work);

}  // namespace cli
