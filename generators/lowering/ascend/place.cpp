// The largest buffers go first, each to the lowest address that is free for all of its life.
#include <algorithm>
#include <climits>
#include <map>

#include "lowering/ascend/passes.h"

namespace hq::gen::ascend {
namespace {

// In operations, counted through the text. Both ends are included.
struct Span {
  int first;
  int last;

  bool meets(const Span& other) const { return first <= other.last && other.first <= last; }
  bool contains(const Span& other) const { return first <= other.first && other.last <= last; }
};

class Lifetimes {
 public:
  explicit Lifetimes(const Block& body) {
    scan(body);
    // What is used both inside and outside a loop must survive all of its iterations.
    for (const Span& loop : loops_) {
      for (auto& [buffer, life] : lives) {
        if (life.meets(loop) && !loop.contains(life)) {
          life = {std::min(life.first, loop.first), std::max(life.last, loop.last)};
        }
      }
    }
  }

  std::map<int, Span> lives;

 private:
  void scan(const Block& block) {
    for (const Op& op : block) {
      const int here = ++position_;
      for (const std::vector<Tile>& tiles : {op.operands, op.written()}) {
        for (const Tile& tile : tiles) {
          lives.try_emplace(tile.buffer, Span{here, here}).first->second.last = here;
        }
      }
      scan(op.body);
      scan(op.otherwise);
      if (op.code == Code::kFor) loops_.push_back({here, position_});
    }
  }

  int position_ = 0;
  std::vector<Span> loops_;
};

}  // namespace

void place(Program& program) {
  std::map<int, Span> lives = Lifetimes(program.body).lives;
  // Its pipe would otherwise wait for whatever shares the memory.
  for (auto& [index, life] : lives) {
    if (program.buffers[index].is_double) life = {0, INT_MAX};
  }
  std::vector<std::pair<int, Span>> waiting(lives.begin(), lives.end());
  std::ranges::stable_sort(waiting, std::greater(), [&](const auto& entry) {
    const Buffer& buffer = program.buffers[entry.first];
    return std::pair{buffer.is_double, buffer.bytes};
  });

  std::multimap<int, std::pair<int, Span>> placed;  // From its address to its end and its life.
  for (const auto& [index, life] : waiting) {
    Buffer& buffer = program.buffers[index];
    buffer.address = 0;
    for (const auto& [begin, other] : placed) {
      if (begin >= buffer.end()) break;
      if (life.meets(other.second)) buffer.address = std::max(buffer.address, other.first);
    }
    placed.emplace(buffer.address, std::pair{buffer.end(), life});
  }
}

}  // namespace hq::gen::ascend
