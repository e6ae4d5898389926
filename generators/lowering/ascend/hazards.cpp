#include "lowering/ascend/hazards.h"

#include <stdexcept>
#include <utility>

namespace hq::gen::ascend {
namespace {

size_t bit_of(Pipe pipe) { return static_cast<size_t>(pipe); }

[[noreturn]] void misused(const Op& op, const std::string& how) {
  throw std::runtime_error(name_of(op.code) + " from " + name_of(op.flag.from) + " to " +
                           name_of(op.flag.to) + " with event " + std::to_string(op.flag.event) +
                           " " + how);
}

}  // namespace

std::vector<Hazards::Access> Hazards::accesses_of(const Op& op) const {
  std::vector<Access> accesses;
  const std::optional<Pipe> pipe = pipe_of(op.code);
  if (!pipe) return accesses;
  for (const bool writes : {false, true}) {
    for (const Tile& tile : writes ? op.written() : op.operands) {
      const Buffer& buffer = program_->buffers.at(tile.buffer);
      accesses.push_back({buffer.address, buffer.address + buffer.bytes, *pipe, writes});
    }
  }
  return accesses;
}

std::optional<Pipe> Hazards::race_with(const Op& op) const {
  for (const Access& next : accesses_of(op)) {
    for (const auto& [earlier, order] : pending_) {
      if (earlier.begin < next.end && next.begin < earlier.end && (earlier.writes || next.writes) &&
          !order.waiting_pipes[bit_of(next.pipe)]) {
        return earlier.pipe;
      }
    }
  }
  return std::nullopt;
}

void Hazards::run(const Op& op) {
  if (op.code == Code::kSetFlag || op.code == Code::kWaitFlag) run_flag(op);
  if (op.code == Code::kFlip && op.result) flip(program_->buffers.at(op.result->buffer));
  if (op.code == Code::kBarrier) {
    for (auto& [access, order] : pending_) {
      if (access.pipe == op.flag.from) order.waiting_pipes.set(bit_of(access.pipe));
    }
  }
  for (const Access& access : accesses_of(op)) {
    Order& order = pending_[access] = {};
    order.waiting_pipes[bit_of(access.pipe)] =
        access.pipe == Pipe::kScalar || (access.pipe == Pipe::kVector && chip_->orders_vector_pipe);
  }
}

void Hazards::flip(const Buffer& buffer) {
  for (const auto& [earlier, order] : std::exchange(pending_, {})) {
    Access access = earlier;
    if (access.begin >= buffer.address && access.end <= buffer.end()) {
      const int step = access.begin == buffer.address ? buffer.bytes : -buffer.bytes;
      access.begin += step;
      access.end += step;
    }
    pending_.emplace(access, order);
  }
}

void Hazards::run_flag(const Op& op) {
  const auto [from, to, event] = op.flag;
  if (event < 0 || event >= kEvents || from == to) misused(op, "does not exist");
  const size_t flag = (bit_of(from) * kPipes + bit_of(to)) * kEvents + event;
  const bool sets = op.code == Code::kSetFlag;
  if (raised_[flag] == sets) misused(op, sets ? "is set already" : "would wait for ever");
  raised_[flag] = sets;
  for (auto& [access, order] : pending_) {
    if (!sets && order.announcing_flags[flag]) order.waiting_pipes.set(bit_of(to));
    order.announcing_flags[flag] =
        sets && (access.pipe == from || order.waiting_pipes[bit_of(from)]);
  }
}

void Hazards::join(const Hazards& other) {
  if (raised_ != other.raised_) throw std::runtime_error("a flag is left set on only some paths");
  for (const auto& [access, theirs] : other.pending_) {
    Order& ours = pending_.try_emplace(access, theirs).first->second;
    ours.waiting_pipes &= theirs.waiting_pipes;
    ours.announcing_flags &= theirs.announcing_flags;
  }
}

}  // namespace hq::gen::ascend
