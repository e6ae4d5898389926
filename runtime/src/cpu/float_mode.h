#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace hq::cpu {

// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, whatever the
// caller has chosen. It then restores the caller's mode and exception flags.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : callers_(read()) {
    if ((callers_ & ~kFlags) != kDefault) write(kDefault);
  }
  ~DefaultFloatMode() {
    if (read() != callers_) write(callers_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kDefault = 0x1F80;
  static constexpr uint64_t kFlags = 0x3F;

  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t state) { _mm_setcsr(static_cast<unsigned>(state)); }
#elif defined(__aarch64__)
  // The control register is in the high half, and the status register in the low one.
  static constexpr uint64_t kDefault = 0;
  static constexpr uint64_t kFlags = 0xFFFFFFFF;

  static uint64_t read() {
    uint64_t control = 0;
    uint64_t status = 0;
    asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control), "=r"(status) : : "memory");
    return control << 32 | status;
  }
  static void write(uint64_t state) {
    asm volatile("msr fpcr, %0\n\tmsr fpsr, %1"
                 :
                 : "r"(state >> 32), "r"(state & kFlags)
                 : "memory");
  }
#endif

  uint64_t callers_;
};

}  // namespace hq::cpu
