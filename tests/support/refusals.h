#pragma once

#include <gtest/gtest.h>
#include <halquant/halquant.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "tests/support/fixture.h"
#include "tests/support/trial.h"

namespace support {

// Whether a call returned `expected`, with a message that has `argument` as a whole word.
testing::AssertionResult failed_with(hq_status status, hq_status expected,
                                     const std::string& argument);

// Runs the trial, and expects it to fail like that with no kernel run and nothing written.
void expect_refusal(Trial& trial, hq_status expected, const std::string& argument);

// An option struct as a later version's header might have it.
template <typename Options>
struct Grown {
  explicit Grown(const Options& base, int64_t value) : known(base), unknown(value) {
    known.struct_size = sizeof(Grown);
  }
  Options known;
  int64_t unknown;
};

class RefusalTest : public TargetTest {
 protected:
  void refuses(const Case& good, Call bad_call, hq_status status, const std::string& argument) {
    Trial trial(context, good);
    trial.call = std::move(bad_call);
    expect_refusal(trial, status, argument);
  }

  // Returns a check that a call is refused once one field of `base` is changed.
  template <typename Options, typename CallWith>
  auto field_checker(const Case& good, const Options& base, CallWith call_with) {
    return [=, this](auto field, auto value, const char* name, hq_status status = HQ_ERROR_VALUE) {
      Options options = base;
      options.*field = value;
      refuses(good, call_with(options), status, name);
    };
  }

  // `call_with` passes on the very pointer that it is given. The struct was first released with
  // `first_size`.
  template <typename Options, typename CallWith>
  void checks_struct_size(const Case& good, const Options& options, const CallWith& call_with,
                          size_t first_size = sizeof(Options)) {
    for (const size_t size : {size_t{0}, sizeof(size_t), first_size - 1}) {
      Options shrunk = options;
      shrunk.struct_size = size;
      refuses(good, call_with(&shrunk), HQ_ERROR_VALUE, "struct_size");
    }
    // What follows an older struct is not the library's to read.
    Options oldest = options;
    oldest.struct_size = first_size;
    std::ranges::fill(std::as_writable_bytes(std::span(&oldest, 1)).subspan(first_size),
                      std::byte{0xAB});
    Case accepted = good;
    accepted.call = call_with(&oldest);
    check(accepted);

    const Grown unused(options, 0);
    accepted.call = call_with(&unused.known);
    check(accepted);
    const Grown used(options, int64_t{1} << 56);
    refuses(good, call_with(&used.known), HQ_ERROR_UNSUPPORTED, "struct_size");
  }
};

}  // namespace support
