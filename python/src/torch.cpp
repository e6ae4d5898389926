#include <algorithm>
#include <array>

#include "dlpack_exchange.h"
#include "framework.h"
#include "openmp.h"

namespace halquant::python {
namespace {

// Reading and allocating tensors is most of a small call's time, so each has a shortcut. Where
// PyTorch lacks one, its public interface does the same.
class Torch final : public Framework {
 public:
  Torch() {
    for (const hq::DTypeInfo& dtype : hq::kDTypes) {
      dtypes_.at(dtype.id) = module_.attr(dtype.torch_name);
    }
  }

  View view(const char* name, nb::handle array) const override {
    if (!nb::isinstance(array, tensor_type_)) {
      refuse_type(name, array, "a PyTorch tensor, or every array of the call a NumPy array");
    }
    View view{.is_literal = !nb::cast<bool>(array.attr("is_neg")())};
    hq_tensor& tensor = view.tensor;
    tensor.dtype = code_of(array.attr("dtype"));
    if (!describe_by_shortcut(array, tensor)) describe(name, array, tensor);
    // Autograd makes gradients of zeros that have no memory.
    if (tensor.data == nullptr && nb::cast<bool>(array.attr("_is_zerotensor")())) {
      view.is_literal = false;
    }
    return view;
  }

  nb::object contiguous_copy(nb::handle array) const override {
    return array.attr("detach")().attr("clone")(nb::arg("memory_format") =
                                                    module_.attr("contiguous_format"));
  }

  nb::object allocate(hq_tensor& tensor, nb::handle neighbour) const override {
    const nb::object& dtype = dtypes_.at(tensor.dtype);
    const nb::object sizes = dimensions_tuple(tensor.sizes, tensor.rank);
    const nb::object strides = dimensions_tuple(tensor.strides, tensor.rank);
    const nb::handle shortcut = allocation_shortcut(tensor.device);
    nb::object array = shortcut.is_none() ? module_.attr("empty_strided")(
                                                sizes, strides, nb::arg("dtype") = dtype,
                                                nb::arg("device") = neighbour.attr("device"))
                                          : shortcut(sizes, strides, dtype);
    tensor.data = read_address(array.attr("data_ptr")());
    return array;
  }

  // As torch.cuda.caching_allocator_alloc(), which makes no tensor.
  nb::object allocate_workspace(hq_tensor& tensor, nb::handle neighbour) const override {
    if (tensor.device.type != HQ_CUDA || tensor.sizes[0] == 0 || raw_alloc_.is_none() ||
        raw_delete_.is_none() || !is_current(tensor.device)) {
      return allocate(tensor, neighbour);
    }
    const int64_t bytes = tensor.sizes[0] * hq_dtype_bits(tensor.dtype) / 8;
    tensor.data = read_address(raw_alloc_(bytes, current_stream(tensor.device)));
    return nb::capsule(tensor.data, [](void* data) noexcept {
      try {
        static_cast<const Torch&>(torch()).raw_delete_(reinterpret_cast<uintptr_t>(data));
      } catch (nb::python_error& error) {
        error.discard_as_unraisable("freeing halquant's workspace");
      } catch (...) {
        PyErr_Clear();  // Only the workspace is lost.
      }
    });
  }

  // So that autograd notices if it had saved the old values.
  void announce_write(nb::handle array) const override { increment_version_(array); }

  void prepare(hq_context& context) const override {
    if (context.device.type == HQ_CUDA) {
      context.stream = read_address(current_stream(context.device));
      return;
    }
    context.threads = nb::cast<int64_t>(module_.attr("get_num_threads")());
    if (has_openmp_) use_openmp_threads(context);
  }

 private:
  hq_dtype code_of(nb::handle dtype) const {
    for (const hq::DTypeInfo& known : hq::kDTypes) {
      if (dtypes_[known.id].is(dtype)) return known.id;
    }
    return kForeignDType;
  }

  // As Triton does. torch.cuda.current_stream() takes as long as a launch.
  nb::object current_stream(hq_device device) const {
    return core_.attr("_cuda_getCurrentRawStream")(device.index);
  }

  bool is_current(hq_device device) const {
    return nb::cast<int32_t>(core_.attr("_cuda_getDevice")()) == device.index;
  }

  // What the code of torch.compile allocates with. It skips the dispatcher, and knows only the
  // current CUDA device.
  nb::handle allocation_shortcut(hq_device device) const {
    if (device.type == HQ_CPU) return empty_on_cpu_;
    return is_current(device) ? nb::handle(empty_on_cuda_) : nb::handle(Py_None);
  }

  nb::object compilers_function(const char* name) const {
    const nb::object dynamo = nb::getattr(core_, "_dynamo", nb::none());
    return nb::getattr(nb::getattr(dynamo, "guards", nb::none()), name, nb::none());
  }

  // Leaves every refusal to describe().
  bool describe_by_shortcut(nb::handle array, hq_tensor& tensor) const {
    if (exchange_ == nullptr) return false;
    nb::dlpack::dltensor given;
    if (exchange_->describe(array.ptr(), &given) != 0) {
      PyErr_Clear();
      return false;
    }
    const bool on_cpu = given.device.device_type == nb::device::cpu::value;
    const bool on_cuda = given.device.device_type == nb::device::cuda::value;
    if ((!on_cpu && !on_cuda) || given.ndim > HQ_MAX_RANK) return false;
    tensor.data = static_cast<char*>(given.data) + given.byte_offset;
    tensor.device = on_cpu ? hq_device{HQ_CPU, 0} : hq_device{HQ_CUDA, given.device.device_id};
    tensor.rank = given.ndim;
    std::copy_n(given.shape, given.ndim, tensor.sizes);
    std::copy_n(given.strides, given.ndim, tensor.strides);
    return true;
  }

  static void describe(const char* name, nb::handle array, hq_tensor& tensor) {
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
  const DLPackExchange* exchange_ = DLPackExchange::of(tensor_type_);
  nb::object empty_on_cpu_ = compilers_function("_empty_strided_cpu");
  nb::object empty_on_cuda_ = compilers_function("_empty_strided_cuda");
  nb::object raw_alloc_ = nb::getattr(core_, "_cuda_cudaCachingAllocator_raw_alloc", nb::none());
  nb::object raw_delete_ = nb::getattr(core_, "_cuda_cudaCachingAllocator_raw_delete", nb::none());
  nb::object increment_version_ = module_.attr("autograd").attr("graph").attr("increment_version");
  bool has_openmp_ = nb::cast<bool>(module_.attr("backends").attr("openmp").attr("is_available")());
  std::array<nb::object, std::size(hq::kDTypes) + 1> dtypes_;  // By number.
};

}  // namespace

const Framework& torch() { return instance<Torch>(); }

}  // namespace halquant::python
