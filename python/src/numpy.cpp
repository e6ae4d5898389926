#include "framework.h"

namespace halquant::python {
namespace {

class NumPy final : public Framework {
 public:
  NumPy() {
    nb::module_::import_("ml_dtypes");  // It teaches NumPy the names of bf16 and FP8.
    const nb::object make_dtype = module_.attr("dtype");
    for (const hq::DTypeInfo& dtype : hq::kDTypes) {
      dtypes_[nb::int_(dtype.id)] = make_dtype(numpy_name(dtype));
      codes_.attr("setdefault")(make_dtype(numpy_name(dtype)), dtype.id);
      // How halquant/_checks.py stands in for a tensor of a dtype that NumPy lacks.
      if (std::string_view(numpy_name(dtype)) != dtype.torch_name) {
        nb::list fields;
        fields.append(nb::make_tuple(dtype.torch_name, "uint8"));
        codes_[make_dtype(fields)] = dtype.id;
      }
    }
  }

  View view(const char* name, nb::handle array) const override {
    const bool is_scalar = nb::isinstance(array, module_.attr("generic"));
    if (!is_scalar && !nb::isinstance(array, module_.attr("ndarray"))) {
      refuse_type(name, array, "a NumPy array, or every array of the call a PyTorch tensor");
    }
    // A scalar has no memory that lasts.
    View view{.is_literal = !is_scalar && nb::cast<bool>(array.attr("dtype").attr("isnative"))};
    hq_tensor& tensor = view.tensor;
    tensor.dtype = nb::cast<hq_dtype>(codes_.attr("get")(native_dtype(array), kForeignDType));
    tensor.rank = read_dimensions(name, array.attr("shape"), tensor.sizes);
    if (tensor.dtype == kForeignDType) return view;

    read_dimensions(name, array.attr("strides"), tensor.strides);
    const int64_t element_bytes = hq_dtype_bits(tensor.dtype) / 8;
    for (int32_t dim = 0; dim < tensor.rank; dim++) {
      if (tensor.strides[dim] % element_bytes != 0) view.is_literal = false;
      tensor.strides[dim] /= element_bytes;
    }
    tensor.data = data_of(array);
    return view;
  }

  nb::object contiguous_copy(nb::handle array) const override {
    return module_.attr("array")(array, native_dtype(array), nb::arg("order") = "C");
  }

  nb::object allocate(hq_tensor& tensor, nb::handle /*neighbour*/) const override {
    const int64_t element_bytes = hq_dtype_bits(tensor.dtype) / 8;
    nb::object array = module_.attr("ndarray")(
        dimensions_tuple(tensor.sizes, tensor.rank), dtypes_[nb::int_(tensor.dtype)],
        buffer_if_gapped(tensor),
        nb::arg("strides") = dimensions_tuple(tensor.strides, tensor.rank, element_bytes));
    tensor.data = data_of(array);
    return array;
  }

  void check_writable(const char* name, nb::handle array) const override {
    if (!nb::cast<bool>(array.attr("flags").attr("writeable"))) {
      throw std::invalid_argument(std::string(name) + " is read-only; an output must be writeable");
    }
  }

  // The defaults are right: the library's own threads, on every CPU that the process may use.
  void prepare(hq_context& /*context*/) const override {}

 private:
  // By itself an array allocates only as much as its elements take.
  nb::object buffer_if_gapped(const hq_tensor& tensor) const {
    size_t dense = hq_dtype_bits(tensor.dtype) / 8;
    for (int32_t dim = 0; dim < tensor.rank; dim++) dense *= tensor.sizes[dim];
    size_t bytes = 0;
    if (hq_tensor_bytes(&tensor, &bytes) != HQ_OK || bytes <= dense) return nb::none();
    return module_.attr("empty")(bytes, "uint8");
  }

  static nb::object native_dtype(nb::handle array) {
    nb::object dtype = array.attr("dtype");
    return nb::cast<bool>(dtype.attr("isnative")) ? dtype : dtype.attr("newbyteorder")();
  }

  static void* data_of(nb::handle array) {
    const nb::object interface = array.attr("__array_interface__");
    const nb::object address_and_flag = interface["data"];
    return read_address(address_and_flag[0]);
  }

  nb::module_ module_ = nb::module_::import_("numpy");
  nb::dict codes_;
  nb::dict dtypes_;
};

}  // namespace

const Framework& numpy() { return instance<NumPy>(); }

}  // namespace halquant::python
