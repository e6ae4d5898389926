#include "lowering/cuda/variants.h"

#include <algorithm>
#include <stdexcept>

#include "lowering/common/ir.h"
#include "lowering/cuda/ptx_text.h"
#include "runtime/src/cuda/variants.h"

namespace hq::gen {
namespace {

using ir::Stmt;

Expr call_of(const char* function) {
  return ir::Call::make(Halide::Int(32), function, {}, ir::Call::Extern);
}

class Waiting : public ir::IRMutator {
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    if (loop->for_type != ir::ForType::GPUThread) return IRMutator::visit(loop);
    return ir::Block::make(ir::Evaluate::make(call_of("hq_wait")), loop);
  }

  // Only a count is read outside the threads' loops.
  Expr visit(const ir::Load* load) override {
    return ir::Call::make(load->type, ir::Call::return_second, {call_of("hq_wait"), load},
                          ir::Call::Intrinsic);
  }
};

// A loop that the compilers saw would cost every launch registers and instructions.
void add_loop_over_tasks(std::string& ptx) {
  if (ptx.find("hq_next_task") == std::string::npos) return;
  replace_all(ptx, "%ctaid.y", "", "%task");
  ptx.insert(ptx.find("// %bb.0:"),
             "\t.reg .b32 %task, %tasks;\n\tmov.u32 %task, %ctaid.y;\n$L__task:\n");
  replace_calls(ptx, "hq_next_task",
                std::string(cuda::kIfCounted) +
                    " bar.sync 0; mov.u32 %tasks, %nctaid.y; add.u32 %task, %task, %tasks; bra.uni "
                    "$$L__task;");
  if (ptx.find(cuda::kIfCounted) != ptx.rfind(cuda::kIfCounted)) {
    throw std::logic_error("the threads of a block would wait at different barriers");
  }
}

// Each wait moves to just before the first access or branch of its basic block. LLVM may have put
// that access on either side of the call.
void place_waits(std::string& ptx) {
  replace_calls(ptx, "hq_wait", "hq_wait");
  const std::string wait = "\n\t" + std::string(cuda::kIfDependent) +
                           " griddepcontrol.wait; griddepcontrol.launch_dependents;";
  const std::regex stop(R"(\n(\$L|// %bb|[^\n]*(\bbra\b|\bret;|\b(ld|st|prefetch)\.global)))");
  for (size_t call = ptx.find("hq_wait"); call != std::string::npos; call = ptx.find("hq_wait")) {
    ptx.erase(call, std::string_view("hq_wait").size());
    const size_t block = std::max(ptx.rfind("\n$L", call) + 1, ptx.rfind("\n// %bb", call) + 1);
    std::cmatch match;
    std::regex_search(ptx.c_str() + block, match, stop);
    ptx.insert(block + match.position(), wait);
  }
}

}  // namespace

Stmt wait_for_earlier_kernel(const Stmt& kernel) { return Waiting().mutate(kernel); }

Stmt go_to_next_task() { return ir::Evaluate::make(call_of("hq_next_task")); }

void write_variants(std::string& ptx) {
  place_waits(ptx);
  add_loop_over_tasks(ptx);
}

}  // namespace hq::gen
