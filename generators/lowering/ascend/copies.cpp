#include <span>

#include "lowering/ascend/passes.h"

namespace hq::gen::ascend {
namespace {

class Forwarding {
 public:
  explicit Forwarding(const Program& program)
      : buffers_(program.buffers),
        writes_(writes_in(program.body)),
        reads_(reads_in(program.body)) {}

  void run(Block& block) {
    for (auto op = block.begin(); op != block.end();) {
      run(op->body);
      run(op->otherwise);
      op = forward(*op, {op + 1, block.end()}) ? block.erase(op) : op + 1;
    }
  }

 private:
  bool forward(const Op& op, std::span<Op> rest) {
    if (op.code != Code::kMove || !op.result) return false;
    const int source = op.operands[0].buffer;
    const int copy = op.result->buffer;
    if (!buffers_[source].is_double || buffers_[copy].is_double || writes_[copy] > 1 ||
        buffers_[copy].bytes != op.result->bytes()) {
      return false;
    }
    std::vector<Tile*> readers;
    bool has_flipped = false;
    for (size_t n = 0; n < rest.size() && !has_flipped; n++) {
      // A loop may come back to a reader after a flip, so a statement counts as a whole.
      const std::span<Op> statement = rest.subspan(n, 1);
      for_each_op(statement, [&](const Op& inner) {
        has_flipped |= inner.code == Code::kFlip && inner.result && inner.result->buffer == source;
      });
      for_each_op(statement, [&](Op& inner) {
        for (Tile& tile : inner.operands) {
          if (tile.buffer == copy && !has_flipped) readers.push_back(&tile);
        }
      });
    }
    if (std::ssize(readers) != reads_[copy]) return false;
    for (Tile* tile : readers) tile->buffer = source;
    return true;
  }

  const std::vector<Buffer>& buffers_;
  Uses writes_;
  Uses reads_;
};

}  // namespace

void forward_copies(Program& program) { Forwarding(program).run(program.body); }

}  // namespace hq::gen::ascend
