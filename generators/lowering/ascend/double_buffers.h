// All that enters or leaves the vector pipe passes through a double buffer, one for each other
// pipe. That pipe then works in one half while the vector pipe works in the other.
#pragma once

#include <functional>
#include <map>

#include "lowering/ascend/builder.h"

namespace hq::gen::ascend {

// Of the flags that hand the halves over. The first event is left to PTO-ISA, whose instructions
// use it inside.
constexpr int kHandoverEvent = 1;

class DoubleBuffers {
 public:
  explicit DoubleBuffers(Builder& builder) : builder_(builder) {}

  // A copy of the tile that `write` has `pipe` fill, as one row.
  Tile receive(Pipe pipe, Type type, int rows, int columns,
               const std::function<void(const Tile&)>& write);

  // Runs `last`, whose result has no buffer yet, and stores that as `rows` of `type`.
  void send(Op last, Type type, int rows, Transfer transfer);

  // Starts and ends the handovers, at both ends of the program.
  void close();

 private:
  Tile hand_over(Pipe pipe, Tile tile, const std::function<void(const Tile&)>& write);

  Builder& builder_;
  std::map<Pipe, int> buffers_;
};

}  // namespace hq::gen::ascend
