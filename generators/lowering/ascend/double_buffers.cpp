// When the reader takes up one half, it has finished with the other, and says so. The writer waits
// for that before each half. So one flag in each direction is enough, whatever the turn, and
// neither is set again before it has been waited for.
#include "lowering/ascend/double_buffers.h"

#include <algorithm>
#include <utility>

namespace hq::gen::ascend {
namespace {

Flag written(Pipe pipe) {
  return pipe == Pipe::kStore ? Flag{Pipe::kVector, pipe, kHandoverEvent}
                              : Flag{pipe, Pipe::kVector, kHandoverEvent};
}

Flag released(Pipe pipe) { return {written(pipe).to, written(pipe).from, kHandoverEvent}; }

}  // namespace

Tile DoubleBuffers::hand_over(Pipe pipe, Tile tile, const std::function<void(const Tile&)>& write) {
  std::vector<Buffer>& buffers = builder_.program().buffers;
  const auto [entry, is_new] = buffers_.try_emplace(pipe, static_cast<int>(buffers.size()));
  if (is_new) buffers.push_back({"the double buffer of " + name_of(pipe), 0, true});
  tile.buffer = entry->second;
  buffers[tile.buffer].bytes = std::max(buffers[tile.buffer].bytes, tile.bytes());

  builder_.add({.code = Code::kFlip, .result = tile});
  builder_.add({.code = Code::kWaitFlag, .flag = released(pipe)});
  write(tile);
  builder_.add({.code = Code::kSetFlag, .flag = written(pipe)});
  builder_.add({.code = Code::kWaitFlag, .flag = written(pipe)});
  builder_.add({.code = Code::kSetFlag, .flag = released(pipe)});
  return tile;
}

Tile DoubleBuffers::receive(Pipe pipe, Type type, int rows, int columns,
                            const std::function<void(const Tile&)>& write) {
  const Tile half = hand_over(pipe, {.type = type, .rows = rows, .columns = columns}, write);
  return builder_.compute(Code::kMove, {half.as(type)});
}

void DoubleBuffers::send(Op last, Type type, int rows, Transfer transfer) {
  const Tile half = hand_over(Pipe::kStore, last.result.value_or(Tile()), [&](const Tile& tile) {
    last.result = tile;
    builder_.add(last);
  });
  const Tile stored = half.as(type);
  builder_.add({.code = Code::kStore,
                .operands = {stored.shaped(rows, stored.count() / rows)},
                .transfer = std::move(transfer)});
}

void DoubleBuffers::close() {
  Block& body = builder_.program().body;
  for (const auto& [pipe, buffer] : buffers_) {
    body.insert(body.begin(), {.code = Code::kSetFlag, .flag = released(pipe)});
    body.push_back({.code = Code::kWaitFlag, .flag = released(pipe)});
  }
}

}  // namespace hq::gen::ascend
