// One call of the C ABI from Python: its arrays, its context and its errors.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "framework.h"

namespace halquant::python {

// How many of an input's last dimensions a kernel needs contiguous. Another input is copied.
enum class Layout : uint8_t { kAny = 0, kRows = 1, kMatrices = 2, kContiguous = HQ_MAX_RANK };

// Keeps the memory of `tensor` alive.
struct Array {
  nb::object object;
  hq_tensor tensor;

  const hq_tensor* if_given() const { return object ? &tensor : nullptr; }
};

class Call {
 public:
  // The first array chooses the framework. The first one read chooses the device.
  explicit Call(nb::handle first);

  // uint8 stands for `bytes_as`, here and in output().
  Array input(const char* name, nb::handle object, Layout layout = Layout::kRows,
              hq_dtype bytes_as = kForeignDType);

  Array optional_input(const char* name, nb::handle object, Layout layout = Layout::kRows) {
    return object.is_none() ? Array{} : input(name, object, layout);
  }

  // As for Layout::kRows, but a transposed array is left as it is, if a kernel is the better way.
  Array input_in_either_order(const char* name, nb::handle object);

  // An array of the caller's to write into. It is never copied.
  Array output(const char* name, nb::handle object, hq_dtype bytes_as);

  Array optional_output(const char* name, nb::handle object) {
    return object.is_none() ? Array{} : output(name, object, kForeignDType);
  }

  Array allocate(hq_tensor description) const;
  Array allocate_workspace(hq_tensor description) const;
  Array allocate(hq_dtype dtype, int32_t rank, const int64_t* sizes) const;
  Array allocate_like(const Array& model, hq_dtype dtype) const;
  Array allocate_like(const Array& model) const;

  // Turns a failure into a Python exception.
  void check(hq_status status) const;

  // Calls function(context, arguments...) without the GIL.
  template <typename Function, typename... Arguments>
  void run(Function function, const Arguments&... arguments) {
    framework_.prepare(context_);
    hq_status status = HQ_OK;
    {
      const nb::gil_scoped_release released;
      status = function(&context_, for_abi(arguments)...);
    }
    // Any other failure comes before the first kernel.
    if (status == HQ_OK || status == HQ_ERROR_DEVICE) {
      for (const nb::handle output : outputs_) framework_.announce_write(output);
    }
    check(status);
  }

 private:
  static const hq_tensor* for_abi(const Array& array) { return array.if_given(); }
  template <typename Options>
  static const Options* for_abi(const Options& options) {
    return &options;
  }

  View view(const char* name, nb::handle object, hq_dtype bytes_as);

  const Framework& framework_;
  nb::handle first_;
  hq_context context_ = HQ_CONTEXT_INIT;
  bool has_device_ = false;
  std::vector<nb::handle> outputs_;
  std::vector<std::pair<const char*, std::string>> foreign_dtypes_;  // By argument.
};

}  // namespace halquant::python
