// An instruction that would race first waits for the other pipe to finish all that came before.
#include "lowering/ascend/double_buffers.h"
#include "lowering/ascend/hazards.h"
#include "lowering/ascend/passes.h"

namespace hq::gen::ascend {

void insert_flags(Program& program, const Chip& chip) {
  std::map<std::pair<Pipe, Pipe>, int> uses;
  Hazards(program, chip).follow(program.body, [&](Hazards& hazards, Block& block, size_t& n) {
    const auto insert = [&](Code code, const Flag& flag) {
      const Op op{.code = code, .flag = flag};
      hazards.run(op);
      block.insert(block.begin() + static_cast<ptrdiff_t>(n++), op);
    };
    const std::optional<Pipe> pipe = pipe_of(block[n].code);
    if (!pipe) return;
    while (const std::optional<Pipe> other = hazards.race_with(block[n])) {
      if (*other == *pipe) {
        insert(Code::kBarrier, {*pipe, *pipe});
        continue;
      }
      // The events that are left take turns.
      constexpr int kFirst = kHandoverEvent + 1;
      const Flag flag{*other, *pipe, kFirst + uses[{*other, *pipe}]++ % (kEvents - kFirst)};
      insert(Code::kSetFlag, flag);
      insert(Code::kWaitFlag, flag);
    }
  });
}

}  // namespace hq::gen::ascend
