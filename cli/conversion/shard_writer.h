// Makes one safetensors file out of another, on several threads and in bounded memory.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cli/conversion/step.h"
#include "cli/io/files.h"
#include "cli/report/progress.h"

namespace cli {

// The file that the steps for one input shard give.
struct ShardLayout {
  explicit ShardLayout(std::span<const Step> steps);

  safetensors::Header header;
  std::string header_bytes;
  uint64_t file_bytes;
};

struct WriterOptions {
  hq_device device{HQ_CPU, 0};  // for quantizing; the rest always runs on the CPU
  size_t threads = 0;
  bool measures_error = false;
};

// What write_shard() tells Progress of, in all.
uint64_t bytes_to_read(std::span<const Step> steps);

// Fails on any NaN, and on an infinity in a weight or a bias. Gives the relative RMS error of each
// step, which is 0 unless it was measured. The caller commits the file.
std::vector<double> write_shard(std::span<const Step> steps, OutputFile& output,
                                const WriterOptions& options, Progress& progress);

}  // namespace cli
