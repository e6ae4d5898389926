// A generator's inputs and outputs are the one description of its kernels' arguments. This writes
// them out as a struct, which the runtime fills in by name.
#pragma once

#include <Halide.h>

#include <map>
#include <string>
#include <vector>

namespace hq::gen {

class Signature {
 public:
  using Arguments = std::vector<Halide::Internal::AbstractGenerator::ArgInfo>;

  // Throws unless all kernels of a family have the same arguments.
  void add_kernel(const std::string& family, const Arguments& arguments);

  // The struct has the arguments of all the families, and passes each family its own.
  std::string header(const std::string& operator_name) const;

 private:
  std::string expression_for(const std::string& name) const;

  std::vector<std::pair<std::string, std::string>> scalars_;  // With their C++ types.
  std::vector<std::string> tensors_;
  std::map<std::string, std::vector<std::string>> families_;
};

}  // namespace hq::gen
