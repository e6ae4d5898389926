// Races are found with vector clocks, as the kernel runs. That shares nothing with the generator's
// own analysis, and so checks it.
#include "core.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <vector>

namespace pto::model {
namespace {

constexpr int kPipes = 4;
constexpr int kEvents = 8;
constexpr int kA2A3Bytes = 184 * 1024;
constexpr int kA5Bytes = 248 * 1024;

// For each pipe, a count of its instructions.
using Clock = std::array<int64_t, kPipes>;

struct Access {
  int begin;
  int end;
  int pipe;
  bool writes;
  int64_t tick;
};

struct Core {
  alignas(kBlockBytes) std::array<std::byte, kA5Bytes> buffer;
  int index;
  bool is_a5;
  int pipe;  // Of the current instruction.
  Clock issued;
  std::array<Clock, kPipes> finished;  // As each pipe knows.
  std::array<std::optional<Clock>, kPipes * kPipes * kEvents> flags;
  std::vector<Access> accesses;
};

Core& this_core() {
  thread_local const auto core = std::make_unique<Core>();
  return *core;
}

int number(Pipe pipe) { return static_cast<int>(pipe); }

std::optional<Clock>& flag(Pipe from, Pipe to, int event) {
  require(event >= 0 && event < kEvents && from != to && from != Pipe::kAll && to != Pipe::kAll,
          "no such flag");
  return this_core().flags[(number(from) * kPipes + number(to)) * kEvents + event];
}

std::byte* touch(const View& tile, bool writes) {
  Core& core = this_core();
  const int pitch = tile.pitch * size_of(tile.type);
  const Access next{tile.address, tile.address + tile.rows * pitch, core.pipe, writes,
                    core.issued[core.pipe]};
  require(tile.rows > 0 && tile.columns > 0 && tile.columns <= tile.pitch,
          "a tile has no such shape");
  require(next.begin >= 0 && next.end <= (core.is_a5 ? kA5Bytes : kA2A3Bytes),
          "a tile lies outside the unified buffer");
  require(next.begin % kBlockBytes == 0 && pitch % kBlockBytes == 0, "a tile is not aligned");
  std::erase_if(core.accesses, [&](const Access& earlier) {
    if (earlier.end <= next.begin || next.end <= earlier.begin) return false;
    require(!(writes || earlier.writes) || earlier.tick <= core.finished[core.pipe][earlier.pipe],
            "two instructions race");
    // Whatever must wait for the earlier access must now wait for this one.
    return next.begin <= earlier.begin && earlier.end <= next.end &&
           (writes || (!earlier.writes && earlier.pipe == next.pipe));
  });
  core.accesses.push_back(next);
  return core.buffer.data() + tile.address;
}

}  // namespace

void fail(const char* reason) {
  std::fprintf(stderr, "The model of PTO-ISA stops: %s\n", reason);
  std::abort();
}

int size_of(Type type) {
  if (type == Type::kU8 || type == Type::kI8) return 1;
  return type == Type::kF32 || type == Type::kI32 || type == Type::kU32 ? 4 : 2;
}

void start_core(int index, bool is_a5) {
  Core& core = this_core();
  core.buffer.fill(std::byte{0xDB});
  core.index = index;
  core.is_a5 = is_a5;
  core.issued = {};
  core.finished = {};
  core.flags = {};
  core.accesses.clear();
}

int core_index() { return this_core().index; }
bool is_a5() { return this_core().is_a5; }

void issue(Pipe pipe) {
  Core& core = this_core();
  core.pipe = number(pipe);
  if (pipe == Pipe::kScalar || (pipe == Pipe::kVector && core.is_a5)) {
    core.finished[core.pipe][core.pipe] = core.issued[core.pipe];
  }
  core.issued[core.pipe]++;
}

const std::byte* read(const View& tile) { return touch(tile, false); }
std::byte* write(const View& tile) { return touch(tile, true); }

void spoil(const View& scratch, int least_bytes) {
  const int bytes = scratch.rows * scratch.pitch * size_of(scratch.type);
  require(bytes >= least_bytes, "a scratch tile is too small");
  std::fill_n(write(scratch), bytes, std::byte{0xDB});
}

void set_flag(Pipe from, Pipe to, int event) {
  std::optional<Clock>& slot = flag(from, to, event);
  require(!slot, "a flag is set twice");
  Clock known = this_core().finished[number(from)];
  known[number(from)] = this_core().issued[number(from)];
  slot = known;
}

void wait_flag(Pipe from, Pipe to, int event) {
  std::optional<Clock>& slot = flag(from, to, event);
  if (!slot) fail("a pipe waits for a flag that is never set");
  Clock& known = this_core().finished[number(to)];
  std::ranges::transform(known, *slot, known.begin(), std::ranges::max);
  slot.reset();
}

void barrier(Pipe pipe) {
  Core& core = this_core();
  if (pipe == Pipe::kAll) {
    core.finished.fill(core.issued);
  } else {
    core.finished[number(pipe)][number(pipe)] = core.issued[number(pipe)];
  }
}

}  // namespace pto::model
