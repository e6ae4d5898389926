// Scalar expressions as C++, with the helpers of runtime/src/ascend/device.h.
#pragma once

#include <Halide.h>

#include <string>

namespace hq::gen::ascend {

std::string identifier(std::string name);
std::string cpp_type(Halide::Type type);
std::string cpp_value(const Halide::Expr& expr);

}  // namespace hq::gen::ascend
