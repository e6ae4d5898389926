#include "harness/runner.h"

#include <algorithm>
#include <chrono>

namespace harness {
namespace {

using halquant::Tensor;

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

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// The median time of each of two steps.
std::pair<double, double> time_in_turns(Device& device, const Device::Step& first,
                                        const Device::Step& second, double seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kFewestRounds = 3;
  const Device::Step steps[] = {first, second};
  device.time(steps);  // loads the kernel and touches every page

  std::vector<double> first_times;
  std::vector<double> second_times;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  while (first_times.size() < kFewestRounds || Clock::now() < deadline) {
    const std::vector<double> round = device.time(steps);
    first_times.push_back(round[0]);
    second_times.push_back(round[1]);
  }
  return {median(first_times), median(second_times)};
}

}  // namespace

Runner::Runner(std::unique_ptr<Device> device) : device_(std::move(device)) {}

std::vector<std::vector<std::byte>> Runner::outputs(const Workload& workload) {
  const Arguments described = workload.describe(device());
  const Arguments arguments = place(described, reserve(footprint(described)));
  const std::vector<std::byte> poison(size_t{1} << 20, std::byte{0xFF});
  for (const Tensor& output : arguments.outputs) fill(output.data, output.bytes(), poison);

  workload.op->run(device_->context(), arguments);

  std::vector<std::vector<std::byte>> results;
  results.reserve(arguments.outputs.size());
  for (const Tensor& output : arguments.outputs) {
    download(device(), results.emplace_back(output.bytes()), output.data);
  }
  return results;
}

Measurement Runner::measure(const Workload& workload, double seconds) {
  const Arguments described = workload.describe(device());
  const size_t copy_bytes = described.bytes() / 2;
  const size_t copy_footprint = whole_pages(copy_bytes);
  const size_t set_bytes = footprint(described) + 2 * copy_footprint;
  const size_t set_count = (device_->uncached_bytes() + set_bytes - 1) / set_bytes;

  struct Set {
    std::byte* copy_from;
    std::byte* copy_to;
    Arguments arguments;
  };
  std::vector<Set> sets;
  sets.reserve(set_count);
  std::byte* memory = reserve(set_count * set_bytes);
  for (size_t i = 0; i < set_count; i++, memory += set_bytes) {
    fill(memory, copy_bytes, pattern(Pattern::kValues, HQ_BF16));
    sets.push_back(
        {memory, memory + copy_footprint, place(described, memory + 2 * copy_footprint)});
  }

  const auto [copies, calls] = time_in_turns(
      *device_,
      [&] {
        for (const Set& set : sets) device_->copy(set.copy_to, set.copy_from, copy_bytes);
      },
      [&] {
        for (const Set& set : sets) workload.op->run(device_->context(), set.arguments);
      },
      seconds);
  const auto count = static_cast<double>(set_count);
  return {described.bytes(), calls / count, copies / count};
}

std::byte* Runner::reserve(size_t bytes) {
  // Growing in large steps keeps the pages that are already mapped for the next workload.
  constexpr size_t kStep = size_t{512} << 20;
  if (!arena_ || arena_->size() < bytes) arena_.emplace(device(), (bytes / kStep + 1) * kStep);
  return arena_->data();
}

// Gives each tensor its part of `memory`, and fills the inputs.
Arguments Runner::place(Arguments arguments, std::byte* memory) {
  const auto assign = [&memory](Tensor& tensor) {
    tensor.data = memory;
    memory += whole_pages(tensor.bytes());
  };
  for (auto& [tensor, kind] : arguments.inputs) {
    assign(tensor);
    fill(tensor.data, tensor.bytes(), pattern(kind, tensor.dtype));
  }
  std::ranges::for_each(arguments.outputs, assign);
  std::ranges::for_each(arguments.scratch, assign);
  return arguments;
}

// Only one period comes from the host: the device doubles it until the memory is full.
void Runner::fill(void* memory, size_t bytes, const std::vector<std::byte>& period) {
  auto* start = static_cast<std::byte*>(memory);
  upload(device(), start, std::span(period).first(std::min(bytes, period.size())));
  for (size_t done = period.size(); done < bytes; done *= 2) {
    device_->copy(start + done, start, std::min(done, bytes - done));
  }
}

const std::vector<std::byte>& Runner::pattern(Pattern kind, hq_dtype dtype) {
  std::vector<std::byte>& period = patterns_[{kind, dtype}];
  if (period.empty()) period = make_pattern(kind, dtype);
  return period;
}

}  // namespace harness
