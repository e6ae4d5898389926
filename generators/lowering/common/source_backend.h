// A machine that Halide has no code generator for: its kernels leave as source for another
// compiler.
#pragma once

#include <Halide.h>

#include <memory>
#include <string>

#include "schedules/schedule.h"

namespace hq::gen {

struct SourceBackend {
  std::unique_ptr<Schedule> (*schedule)(const ScheduleRequest& request);
  Halide::Internal::Stmt (*lower)(const Halide::Internal::Stmt& stmt);
  std::string (*emit)(const Halide::Internal::LoweredFunc& function, const std::string& chip);
  // What a model expects the kernel to cost, as JSON, if its blocks are so wide or, with 0, rows.
  std::string (*report_cost)(const Halide::Internal::LoweredFunc& function, const std::string& chip,
                             int block_width);
};

// Set in a generator program that is linked with one, and then used for all of its kernels. The
// other programs do not wait for it to compile.
inline const SourceBackend* source_backend = nullptr;

}  // namespace hq::gen
