// Failures are exceptions inside the runtime, and become a status and a message at the C ABI.
#pragma once

#include <halquant/halquant.h>

#include <exception>
#include <locale>
#include <sstream>
#include <string>

namespace hq {

struct Failure {
  hq_status status;
  std::string message;
};

template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
}

// "a, b or c"
template <typename Range, typename Name>
std::string list_choices(const Range& choices, const Name& name_of) {
  std::string list;
  size_t left = std::size(choices);
  for (const auto& choice : choices) {
    left--;
    list += text(name_of(choice), left > 1 ? ", " : left == 1 ? " or " : "");
  }
  return list;
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(hq_status status, const Parts&... parts) {
  throw Failure{status, text(parts...)};
}

hq_status record_failure(hq_status status, const char* function, const char* message) noexcept;

template <typename Body>
hq_status guarded(const char* function, const Body& body) noexcept {
  try {
    body();
    return HQ_OK;
  } catch (const Failure& failure) {
    return record_failure(failure.status, function, failure.message.c_str());
  } catch (const std::exception& error) {
    return record_failure(HQ_ERROR_SYSTEM, function, error.what());
  }
}

template <typename T>
T& require(const char* name, T* pointer) {
  if (pointer == nullptr) fail(HQ_ERROR_VALUE, name, " is NULL");
  return *pointer;
}

}  // namespace hq
