#include "bench/harness/cpu_copies.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace harness {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kAhead = 4096;

void by_memcpy(std::byte* to, const std::byte* from, size_t bytes) { std::memcpy(to, from, bytes); }

// `copy_line` gets an aligned `to`.
template <typename CopyLine>
void by_lines(std::byte* to, const std::byte* from, size_t bytes, CopyLine copy_line) {
  size_t done = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, from, done);
  for (; done + kLine <= bytes; done += kLine) {
    __builtin_prefetch(from + done + kAhead, 0, 2);
    copy_line(to + done, from + done);
  }
  std::memcpy(to + done, from + done, bytes - done);
}

void through_the_cache(std::byte* to, const std::byte* from, size_t bytes) {
  by_lines(to, from, bytes, [](std::byte* line, const std::byte* source) {
    __builtin_prefetch(line + kAhead, 0, 2);
    std::memcpy(line, source, kLine);
  });
}

#if defined(__x86_64__)
// The four stores of a line leave the core as one, so wider ones gain nothing.
void by_streaming_stores(std::byte* to, const std::byte* from, size_t bytes) {
  by_lines(to, from, bytes, [](std::byte* line, const std::byte* source) {
    for (int n = 0; n < 4; n++) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(line) + n,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(source) + n));
    }
  });
  _mm_sfence();
}

constexpr std::array<Copy, 3> kCopies{by_memcpy, through_the_cache, by_streaming_stores};
#else
constexpr std::array<Copy, 2> kCopies{by_memcpy, through_the_cache};
#endif

}  // namespace

std::span<const Copy> cpu_copies() { return kCopies; }

}  // namespace harness
