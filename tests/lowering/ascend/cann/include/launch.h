// What kernel<<<cores, nullptr, stream>>>(arguments) does.
#pragma once

#include <pto/pto-inst.hpp>

#include "card.h"

namespace stand_in {

template <typename Kernel, typename... Arguments>
static void launch(Kernel kernel, int cores, std::nullptr_t, void* /*stream*/,
                   Arguments... arguments) {
  enqueue_kernel(cores, [=](int core) {
    pto::cpu_sim::set_execution_context(core, 0);
    kernel(seen_by_card(arguments)...);
  });
}

}  // namespace stand_in
