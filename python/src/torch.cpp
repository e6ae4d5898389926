#include <dlfcn.h>

#include <algorithm>
#include <atomic>

#include "framework.h"

namespace halquant::python {
namespace {

// What `#pragma omp parallel` compiles to with GCC. LLVM's and Intel's runtimes export it too.
using OpenMpParallel = void (*)(void (*body)(void*), void* argument, unsigned threads,
                                unsigned flags);
OpenMpParallel openmp_parallel = nullptr;

// PyTorch's OpenMP threads spin for a while after each operator, so a second pool would compete
// with them for the cores. The team is always PyTorch's whole one, because libgomp ends the threads
// that a smaller team leaves out, and would start them again for the next operator.
void run_on_torch_threads(void* context, int32_t workers, void (*work)(void*), void* argument) {
  struct Job {
    void (*work)(void*);
    void* argument;
    std::atomic<int32_t> places;
  } job{work, argument, workers};
  const auto join = [](void* shared) {
    Job& open = *static_cast<Job*>(shared);
    if (open.places-- > 0) open.work(open.argument);
  };
  openmp_parallel(join, &job, static_cast<unsigned>(static_cast<hq_context*>(context)->threads), 0);
}

class Torch final : public Framework {
 public:
  Torch() {
    for (size_t n = 0; n < kDTypes.size(); n++) dtypes_[n] = module_.attr(kDTypes[n].name);
    // PyTorch loads its OpenMP runtime into the global scope.
    if (nb::cast<bool>(module_.attr("backends").attr("openmp").attr("is_available")())) {
      openmp_parallel = reinterpret_cast<OpenMpParallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
    }
  }

  View view(const char* name, nb::handle array) const override {
    if (!nb::isinstance(array, tensor_type_)) {
      refuse_type(name, array, "a PyTorch tensor, or every array of the call a NumPy array");
    }
    View view{.is_literal = !nb::cast<bool>(array.attr("is_neg")())};
    hq_tensor& tensor = view.tensor;
    tensor.dtype = code_of(array.attr("dtype"));
    tensor.device = device_of(name, array);
    try {
      tensor.data = read_address(array.attr("data_ptr")());
      tensor.rank = read_dimensions(name, array.attr("shape"), tensor.sizes);
      read_dimensions(name, array.attr("stride")(), tensor.strides);
    } catch (nb::python_error& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      nb::raise_from(error, PyExc_TypeError, "%s must be a dense tensor, not sparse or nested",
                     name);
    }
    return view;
  }

  nb::object contiguous_copy(nb::handle array) const override {
    return array.attr("detach")().attr("clone")(nb::arg("memory_format") =
                                                    module_.attr("contiguous_format"));
  }

  nb::object allocate(hq_tensor& tensor, nb::handle neighbour) const override {
    const auto index = std::ranges::find(kDTypes, tensor.dtype, &DType::code) - kDTypes.begin();
    nb::object array = empty_strided_(
        dimensions_tuple(tensor.sizes, tensor.rank), dimensions_tuple(tensor.strides, tensor.rank),
        nb::arg("dtype") = dtypes_.at(index), nb::arg("device") = neighbour.attr("device"));
    tensor.data = read_address(array.attr("data_ptr")());
    return array;
  }

  // So that autograd notices if it had saved the old values.
  void announce_write(const char* /*name*/, nb::handle array) const override {
    increment_version_(array);
  }

  void prepare(hq_context& context) const override {
    if (context.device.type == HQ_CUDA) {
      // As Triton does. torch.cuda.current_stream() takes as long as a launch.
      const nb::object stream = core_.attr("_cuda_getCurrentRawStream")(context.device.index);
      context.stream = read_address(stream);
      return;
    }
    context.threads = nb::cast<int64_t>(module_.attr("get_num_threads")());
    if (openmp_parallel != nullptr) {
      context.executor = run_on_torch_threads;
      context.executor_state = &context;
    }
  }

 private:
  hq_dtype code_of(nb::handle dtype) const {
    for (size_t n = 0; n < kDTypes.size(); n++) {
      if (dtypes_[n].is(dtype)) return kDTypes[n].code;
    }
    return kForeignDType;
  }

  static hq_device device_of(const char* name, nb::handle array) {
    if (nb::cast<bool>(array.attr("is_cuda"))) {
      return {HQ_CUDA, nb::cast<int32_t>(array.attr("get_device")())};
    }
    if (nb::cast<bool>(array.attr("is_cpu"))) return {HQ_CPU, 0};
    const nb::str message = nb::str("{} is on device {}; it must be on the CPU or a CUDA device")
                                .format(name, array.attr("device"));
    throw nb::value_error(message.c_str());
  }

  nb::module_ module_ = nb::module_::import_("torch");
  nb::object core_ = module_.attr("_C");
  nb::object tensor_type_ = module_.attr("Tensor");
  nb::object empty_strided_ = module_.attr("empty_strided");
  nb::object increment_version_ = module_.attr("autograd").attr("graph").attr("increment_version");
  std::array<nb::object, kDTypes.size()> dtypes_;
};

}  // namespace

const Framework& torch() { return instance<Torch>(); }

}  // namespace halquant::python
