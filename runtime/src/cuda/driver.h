// The few calls that halquant makes to NVIDIA's driver, which is opened at run time: building needs
// no CUDA toolkit, and the same binary runs without a GPU.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <string>

namespace hq::cuda {

using Result = int;  // CUresult; 0 is success

// The driver stays loaded for good: its own threads and exit handlers outlive ours.
inline void* driver_library() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return library;
}

// One entry point. Handles (contexts, modules, streams) are void*, and devices are int.
template <typename... Args>
class Entry {
 public:
  explicit Entry(const char* name)
      : name_(name),
        function_(driver_library() == nullptr
                      ? nullptr
                      : reinterpret_cast<Result (*)(Args...)>(dlsym(driver_library(), name))) {}

  const char* name() const { return name_; }
  Result operator()(Args... args) const { return function_ ? function_(args...) : kNotFound; }

 private:
  static constexpr Result kNotFound = 500;
  const char* name_;
  Result (*function_)(Args...);
};

// "CUDA_ERROR_NO_DEVICE (no CUDA-capable device is detected)"
inline std::string describe(Result result) {
  static const Entry<Result, const char**> get_name{"cuGetErrorName"};
  static const Entry<Result, const char**> get_text{"cuGetErrorString"};
  const char* name = nullptr;
  const char* text = nullptr;
  if (get_name(result, &name) != 0 || get_text(result, &text) != 0) {
    return "CUDA error " + std::to_string(result);
  }
  return std::string(name) + " (" + text + ")";
}

}  // namespace hq::cuda
