#include "bench/harness/measurement.h"

#include <algorithm>

namespace harness {

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

double Measurement::noise() const {
  std::vector<double> shares = copies;
  for (size_t n = 0; n < shares.size(); n++) shares[n] /= calls.at(0)[n];
  std::ranges::sort(shares);
  const size_t quarter = shares.size() / 4;
  return (shares[shares.size() - 1 - quarter] - shares[quarter]) / 2 / median(shares);
}

}  // namespace harness
