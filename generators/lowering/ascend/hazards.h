// Which accesses to the unified buffer may still be under way, at one point of a program.
#pragma once

#include <bitset>
#include <map>
#include <optional>

#include "lowering/ascend/chip.h"
#include "lowering/ascend/tile_ir.h"

namespace hq::gen::ascend {

class Hazards {
 public:
  Hazards(const Program& program, const Chip& chip) : program_(&program), chip_(&chip) {}

  // A pipe that `op` would race with: one of them writes what the other reads or writes.
  std::optional<Pipe> race_with(const Op& op) const;

  // Throws if a flag is misused.
  void run(const Op& op);

  // Afterwards only what holds on both paths is known.
  void join(const Hazards& other);

  bool any_flag_is_set() const { return raised_.any(); }
  bool operator==(const Hazards&) const = default;

  // Follows every path through `block`, and loops until nothing changes. Before each instruction it
  // calls before(its block, its place), which may insert others there.
  template <typename AnyBlock, typename Before>
  void follow(AnyBlock& block, const Before& before) {
    for (size_t n = 0; n < block.size(); n++) {
      if (block[n].code == Code::kIf) {
        Hazards other = *this;
        follow(block[n].body, before);
        other.follow(block[n].otherwise, before);
        join(other);
      } else if (block[n].code == Code::kFor) {
        for (bool changed = true; changed;) {
          const Hazards entry = *this;
          follow(block[n].body, before);
          join(entry);
          changed = *this != entry;
        }
      } else {
        before(*this, block, n);
        run(block[n]);
      }
    }
  }

 private:
  using Flags = std::bitset<kPipes * kPipes * kEvents>;

  // Of a whole buffer, since a tile's place in it may change from one iteration to the next. Of a
  // double buffer, the half whose turn it is counts as the first.
  struct Access {
    int begin;
    int end;
    Pipe pipe;
    bool writes;

    auto operator<=>(const Access&) const = default;
  };

  struct Order {
    std::bitset<kPipes> waiting_pipes;  // Their later instructions come after the access.
    Flags announcing_flags;             // A pipe that waits for one of these joins them.

    bool operator==(const Order&) const = default;
  };

  std::vector<Access> accesses_of(const Op& op) const;
  void run_flag(const Op& op);
  void flip(const Buffer& buffer);

  const Program* program_;
  const Chip* chip_;
  std::map<Access, Order> pending_;
  Flags raised_;
};

}  // namespace hq::gen::ascend
