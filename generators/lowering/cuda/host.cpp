// The host half of a CUDA kernel, cut loose from Halide's runtime.
#include <algorithm>
#include <stdexcept>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"
#include "lowering/cuda/ptx.h"

namespace hq::gen {
namespace {

class RuntimeCalls : public ir::IRMutator {
 public:
  int registers = 0;

 private:
  using IRMutator::visit;

  Expr visit(const ir::Call* call) override {
    if (call->name == kRegisterLimit) {
      registers = static_cast<int>(ir::as_const_int(call->args[0]).value_or(0));
      return 0;
    }
    // The tensors are on the device already, and loaded kernels stay loaded.
    if (call->name == "halide_copy_to_device" || call->name == ir::Call::buffer_set_device_dirty ||
        call->is_intrinsic(ir::Call::register_destructor)) {
      return ir::make_zero(call->type);
    }
    // Under names of our own, so that another Halide library in the program keeps its runtime.
    if (call->name == "halide_cuda_initialize_kernels" || call->name == "halide_cuda_run") {
      std::vector<Expr> args{ir::Variable::make(Halide::Handle(), "__user_context")};
      args.insert(args.end(), call->args.begin(), call->args.end());
      const std::string name = "halquant" + call->name.substr(call->name.find('_'));
      return ir::Call::make(call->type, name, args, ir::Call::Extern);
    }
    return IRMutator::visit(call);
  }
};

}  // namespace

std::string finish_cuda_module(Halide::Module& module, int sm) {
  RuntimeCalls calls;
  for (ir::LoweredFunc& function : module.functions()) function.body = calls.mutate(function.body);
  for (Halide::Buffer<> buffer : module.buffers()) {
    if (buffer.name().find("gpu_source_kernels") == std::string::npos) continue;
    std::string ptx = finish_ptx(static_cast<const char*>(buffer.data()), sm, calls.registers);
    Halide::Runtime::Buffer<uint8_t> text(static_cast<int>(ptx.size()) + 1);
    std::copy_n(ptx.c_str(), ptx.size() + 1, text.data());
    *buffer.get() = std::move(text);
    return ptx;
  }
  throw std::runtime_error("the schedule launches no CUDA kernel");
}

}  // namespace hq::gen
