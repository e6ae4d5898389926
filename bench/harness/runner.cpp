#include "bench/harness/runner.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

namespace harness {
namespace {

using halquant::Tensor;
using Clock = std::chrono::steady_clock;
using Step = Device::Step;

size_t whole_pages(size_t bytes) {
  constexpr size_t kPage = 4096;
  return (bytes + kPage - 1) / kPage * kPage;
}

size_t footprint(const Arguments& arguments) {
  size_t total = 0;
  for (const Input& input : arguments.inputs) total += whole_pages(input.tensor.bytes());
  for (const Tensor& output : arguments.outputs) total += whole_pages(output.bytes());
  for (const Tensor& scratch : arguments.scratch) total += whole_pages(scratch.bytes());
  return total;
}

// Gives each tensor its part of `memory`.
Arguments placed(Arguments arguments, std::byte* memory) {
  const auto assign = [&memory](Tensor& tensor) {
    tensor.data = memory;
    memory += whole_pages(tensor.bytes());
  };
  for (Input& input : arguments.inputs) assign(input.tensor);
  std::ranges::for_each(arguments.outputs, assign);
  std::ranges::for_each(arguments.scratch, assign);
  return arguments;
}

// The seconds of each step in each round. `between`, if there is one, runs before each step. Each
// round has another order, since a step pays for the writes of the one before it.
std::vector<std::vector<double>> time_in_turns(Device& device, const std::vector<Step>& steps,
                                               const Step& between, Effort effort) {
  std::vector<std::vector<double>> times(steps.size());
  const auto deadline = Clock::now() + std::chrono::duration<double>(effort.seconds);
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): the same in every run
  for (size_t round = 0; round < effort.rounds || Clock::now() < deadline; round++) {
    std::vector<Step> sequence;
    for (const size_t step : order) {
      if (between) sequence.push_back(between);
      sequence.push_back(steps[step]);
    }
    const std::vector<double> seconds = device.time(sequence);
    for (size_t n = 0; n < order.size(); n++) {
      times[order[n]].push_back(seconds[between ? 2 * n + 1 : n]);
    }
    std::ranges::shuffle(order, random);
  }
  return times;
}

// From the times of each way to copy and then of each variant, whose steps make so many calls each.
Measurement per_call(const Arguments& arguments, std::vector<std::vector<double>> times,
                     size_t ways, size_t calls) {
  for (std::vector<double>& rounds : times) {
    for (double& seconds : rounds) seconds /= static_cast<double>(calls);
  }
  const auto variants = times.begin() + static_cast<ptrdiff_t>(ways);
  const auto fastest =
      std::ranges::min_element(times.begin(), variants, {},
                               [](const std::vector<double>& rounds) { return median(rounds); });
  return {arguments.bytes(), *fastest, {variants, times.end()}};
}

}  // namespace

Runner::Runner(std::unique_ptr<Device> device) : device_(std::move(device)) {}

std::vector<std::vector<std::byte>> Runner::outputs(const Workload& workload) {
  const Arguments arguments = filled(workload);
  const std::vector<std::byte> poison(size_t{1} << 20, std::byte{0xFF});
  for (const Tensor& output : arguments.outputs) fill(output.data, output.bytes(), poison);

  workload.op->run(device_->context(), arguments);

  const std::vector<Tensor> results = arguments.results();
  std::vector<std::vector<std::byte>> contents;
  contents.reserve(results.size());
  for (const Tensor& result : results) {
    download(device(), contents.emplace_back(result.bytes()), result.data);
  }
  return contents;
}

void Runner::rehearse(const Workload& workload) {
  Arguments arguments = workload.describe(device());
  arguments = placed(arguments, reserve(footprint(arguments)));
  // The only values that the runtime may look at.
  for (const Input& input : arguments.inputs) {
    if (input.pattern == Pattern::kZeroPoints || input.pattern == Pattern::kCounts) fill(input);
  }
  device_->use_threads(1);
  workload.op->run(device_->context(), arguments);
}

Measurement Runner::measure(const Workload& workload, Effort effort,
                            const std::vector<Variant>& variants) {
  // Large tensors push each other out of the cache. Small or little-used ones would need too many
  // sets for that, so a large copy does it, and their calls are recorded because a GPU would outrun
  // its host.
  constexpr size_t kMostSets = 64;
  const Arguments described = workload.describe(device());
  const size_t copy_bytes = described.bytes() / 2;
  const size_t set_bytes = footprint(described) + 2 * whole_pages(copy_bytes);
  const size_t sets_wanted = (device_->uncached_bytes() + set_bytes - 1) / set_bytes;
  const size_t set_count = std::min(sets_wanted, kMostSets);
  const size_t used_bytes = set_count * (set_bytes - described.unused_bytes());
  const size_t flushed_bytes =
      used_bytes < device_->uncached_bytes() ? device_->uncached_bytes() / 4 : 0;

  struct Set {
    std::byte* copy_from;
    std::byte* copy_to;
    Arguments arguments;
  };
  std::vector<Set> sets;
  sets.reserve(set_count);
  device_->use_threads(0);
  std::byte* memory = reserve(set_count * set_bytes + 2 * flushed_bytes);
  for (size_t i = 0; i < set_count; i++, memory += set_bytes) {
    sets.push_back({memory, memory + whole_pages(copy_bytes),
                    placed(described, memory + 2 * whole_pages(copy_bytes))});
    fill(memory, copy_bytes, pattern(Pattern::kValues, HQ_BF16));
    fill_inputs(sets.back().arguments);
  }
  // Pages that were never written all share one page of zeros, and would flush nothing.
  fill(memory, flushed_bytes, pattern(Pattern::kValues, HQ_BF16));
  device_->use_threads(workload.threads);

  const size_t ways = device_->ways_to_copy();
  std::vector<Step> steps;
  steps.reserve(ways + variants.size());
  for (size_t way = 0; way < ways; way++) {
    steps.emplace_back([&, way] {
      for (const Set& set : sets) device_->copy(set.copy_to, set.copy_from, copy_bytes, way);
    });
  }
  for (const Variant& variant : variants) {
    steps.emplace_back([&] {
      variant();
      for (const Set& set : sets) workload.op->run(device_->context(), set.arguments);
    });
  }
  Step flush;
  if (flushed_bytes > 0)
    flush = [&] { device_->copy(memory + flushed_bytes, memory, flushed_bytes, 0); };
  for (Step& step : steps) {
    step();  // loads the kernel and touches every page
    if (flush) step = device_->recorded(step);
  }

  return per_call(described, time_in_turns(*device_, steps, flush, effort), ways, set_count);
}

Measurement Runner::measure_replays(const Workload& workload, size_t calls, Effort effort,
                                    const std::vector<Variant>& variants) {
  // As Triton's do_bench() clears, with which the engines' kernels were timed.
  constexpr size_t kClearedBytes = size_t{256} << 20;
  Arguments arguments = workload.describe(device());
  const size_t copy_bytes = arguments.bytes() / 2;
  std::byte* cleared = reserve(kClearedBytes + 2 * whole_pages(copy_bytes) + footprint(arguments));
  std::byte* copy_from = cleared + kClearedBytes;
  std::byte* copy_to = copy_from + whole_pages(copy_bytes);
  arguments = placed(arguments, copy_to + whole_pages(copy_bytes));
  device_->use_threads(workload.threads);
  fill(copy_from, copy_bytes, pattern(Pattern::kValues, HQ_BF16));
  fill_inputs(arguments);

  const auto replay_of = [&](const Variant& variant, const Step& call) {
    const Step step = [&variant, &call, calls] {
      variant();
      for (size_t n = 0; n < calls; n++) call();
    };
    step();  // loads the kernel and touches every page
    return device_->recorded(step);
  };
  const Step call = [&] { workload.op->run(device_->context(), arguments); };
  const Variant as_it_is = [] {};
  std::vector<Step> copies(device_->ways_to_copy());
  std::vector<Step> steps;
  for (size_t way = 0; way < copies.size(); way++) {
    copies[way] = [&, way] { device_->copy(copy_to, copy_from, copy_bytes, way); };
    copies[way]();
    // A lone copy needs no graph, in which the driver might copy by slower means and flatter us.
    steps.push_back(calls == 1 ? copies[way] : replay_of(as_it_is, copies[way]));
  }
  for (const Variant& variant : variants) steps.push_back(replay_of(variant, call));
  const Step clear = [&] { device_->clear(cleared, kClearedBytes); };
  return per_call(arguments, time_in_turns(*device_, steps, clear, effort), copies.size(), calls);
}

double Runner::host_seconds(const Workload& workload) {
  constexpr int kCallsPerRound = 100;  // Too few to fill a GPU's queue.
  const Arguments arguments = filled(workload);
  std::vector<double> rounds(101);
  for (double& seconds : rounds) {
    device_->wait();
    const Clock::time_point start = Clock::now();
    for (int n = 0; n < kCallsPerRound; n++) workload.op->run(device_->context(), arguments);
    seconds = std::chrono::duration<double>(Clock::now() - start).count() / kCallsPerRound;
  }
  return median(rounds);
}

std::byte* Runner::reserve(size_t bytes) {
  // Growing in large steps keeps the pages that are already mapped for the next workload.
  constexpr size_t kStep = size_t{512} << 20;
  if (!arena_ || arena_->size() < bytes) arena_.emplace(device(), (bytes / kStep + 1) * kStep);
  return arena_->data();
}

Arguments Runner::filled(const Workload& workload) {
  Arguments arguments = workload.describe(device());
  arguments = placed(arguments, reserve(footprint(arguments)));
  device_->use_threads(workload.threads);
  fill_inputs(arguments);
  return arguments;
}

void Runner::fill_inputs(const Arguments& arguments) {
  for (const Input& input : arguments.inputs) fill(input);
}

void Runner::fill(const Input& input) {
  const std::span<const std::byte> period = input.pattern == Pattern::kCounts
                                                ? std::as_bytes(std::span(&input.count, 1))
                                                : pattern(input.pattern, input.tensor.dtype);
  fill(input.tensor.data, input.tensor.bytes(), period);
}

// Only one period comes from the host: the device doubles it until the memory is full.
void Runner::fill(void* memory, size_t bytes, std::span<const std::byte> period) {
  auto* start = static_cast<std::byte*>(memory);
  upload(device(), start, period.first(std::min(bytes, period.size())));
  for (size_t done = period.size(); done < bytes; done *= 2) {
    device_->copy(start + done, start, std::min(done, bytes - done), 0);
  }
}

const std::vector<std::byte>& Runner::pattern(Pattern kind, hq_dtype dtype) {
  std::vector<std::byte>& period = patterns_[{kind, dtype}];
  if (period.empty()) period = make_pattern(kind, dtype);
  return period;
}

}  // namespace harness
