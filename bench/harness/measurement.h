// The times of a workload and of its copy, round by round.
#pragma once

#include <cstddef>
#include <vector>

namespace harness {

double median(std::vector<double> samples);

struct Measurement {
  size_t bytes = 0;  // as Arguments::bytes() counts them
  // Seconds, in each round: of a copy that reads and writes as many bytes in all, and of one call
  // of each variant.
  std::vector<double> copies;
  std::vector<std::vector<double>> calls;

  double seconds(size_t variant = 0) const { return median(calls.at(variant)); }
  double copy_seconds() const { return median(copies); }
  double gigabytes_per_second() const { return static_cast<double>(bytes) / seconds() / 1e9; }
  double share_of_copy() const { return copy_seconds() / seconds(); }

  // Half the interquartile range of the first variant's shares, as a part of their median.
  double noise() const;
};

}  // namespace harness
