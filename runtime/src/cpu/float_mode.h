#pragma once

#include <xmmintrin.h>

namespace hq::cpu {

// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, whatever the
// caller has chosen. It then restores the caller's mode and exception flags.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : callers_(_mm_getcsr()) {
    if ((callers_ & ~kFlags) != kDefault) _mm_setcsr(kDefault);
  }
  ~DefaultFloatMode() {
    if (_mm_getcsr() != callers_) _mm_setcsr(callers_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  static constexpr unsigned kDefault = 0x1F80;
  static constexpr unsigned kFlags = 0x3F;
  unsigned callers_;
};

}  // namespace hq::cpu
