#include <algorithm>
#include <cstdio>
#include <limits>
#include <map>
#include <tuple>
#include <unordered_map>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/commands/commands.h"
#include "cli/commands/target.h"
#include "cli/conversion/workers.h"
#include "cli/io/text.h"
#include "cli/report/json_report.h"
#include "cli/report/progress.h"
#include "cli/schemes/fp8_reader.h"
#include "cli/schemes/values.h"

namespace cli {
namespace {

using safetensors::Entry;

// Why a tensor has no error. The ids are for JSON: never change one.
constexpr Reason kOnlyInA{"only_in_a", "only in A"};
constexpr Reason kOnlyInB{"only_in_b", "only in B"};
constexpr Reason kShapesDiffer{"shapes_differ", "the shapes differ"};
constexpr Reason kDtypesDiffer{"dtypes_differ", "the dtypes cannot be compared"};
constexpr Reason kBytesDiffer{"bytes_differ", "the bytes differ"};
constexpr Reason kNotFinite{"not_finite", "a NaN or an infinity on one side"};

bool has_values(const Step& step) {
  return step.action == Action::kDequantize || float_dtype(*step.source.entry) != kNoFloat;
}

// The tensors of one name.
struct Pair {
  const Step* a = nullptr;
  const Step* b = nullptr;
  const Reason* mismatch = nullptr;
  Difference difference = {};

  const Entry& entry() const { return *(a != nullptr ? a : b)->source.entry; }

  double error() const {
    return mismatch != nullptr ? std::numeric_limits<double>::infinity()
                               : difference.relative_rms();
  }
};

const Reason* mismatch_of(const Pair& pair) {
  if (pair.b == nullptr) return &kOnlyInA;
  if (pair.a == nullptr) return &kOnlyInB;
  const Entry& a = *pair.a->source.entry;
  const Entry& b = *pair.b->source.entry;
  if (a.shape != b.shape) return &kShapesDiffer;
  return a.dtype == b.dtype || (has_values(*pair.a) && has_values(*pair.b)) ? nullptr
                                                                            : &kDtypesDiffer;
}

// In the order of A's bytes.
std::vector<Pair> pair_up(const std::vector<Step>& a, const std::vector<Step>& b) {
  std::vector<Pair> pairs;
  std::unordered_map<std::string_view, size_t> positions;
  for (const auto& [steps, side] : {std::pair(&a, &Pair::a), std::pair(&b, &Pair::b)}) {
    for (const Step& step : *steps) {
      if (step.action == Action::kDrop) continue;
      const auto [position, is_new] = positions.emplace(step.source.entry->name, pairs.size());
      if (is_new) pairs.emplace_back();
      const Step*& paired = pairs[position->second].*side;
      if (paired == nullptr) paired = &step;  // a side file may repeat a name
    }
  }
  for (Pair& pair : pairs) pair.mismatch = mismatch_of(pair);
  return pairs;
}

Matrix matrix_of(const Step& step) {
  const Entry& entry = *step.source.entry;
  return has_values(step) ? Matrix::of(entry) : Matrix::of_bytes(entry.offset, entry.bytes);
}

// One thread's buffers for one checkpoint.
class Side {
 public:
  static constexpr uint64_t kBufferBytes = 6'000'000;

  std::span<const std::byte> bytes(const OpenShards& shards, const Step& step, const Band& band) {
    const Matrix matrix = matrix_of(step);
    const std::span stored = stored_.take(matrix.bytes_of(band));
    matrix.read(shards[*step.source.shard], band, stored);
    return stored;
  }

  std::span<const float> values(const OpenShards& shards, const Step& step, const Band& band) {
    if (step.action == Action::kDequantize) {
      return widen(dequantizer_.read(shards, step, band, HQ_F32), HQ_F32, widened_);
    }
    return widen(bytes(shards, step, band), float_dtype(*step.source.entry), widened_);
  }

 private:
  BandDequantizer dequantizer_;
  Scratch stored_;
  Scratch widened_;
};

void measure(std::span<Pair* const> pairs, size_t threads, Progress& progress) {
  struct Job {
    Pair* pair;
    Band band;
    Difference difference = {};
  };
  OpenShards shards;
  std::vector<Job> jobs;
  for (Pair* pair : pairs) {
    open_shards_of(*pair->a, shards);
    open_shards_of(*pair->b, shards);
    for (const Band& band : matrix_of(*pair->a).bands()) jobs.push_back({pair, band});
  }
  std::vector<std::pair<Side, Side>> workers(worker_count(threads, 2 * Side::kBufferBytes));
  run_jobs(workers.size(), jobs.size(), [&](size_t worker, size_t index) {
    auto& [first, second] = workers[worker];
    auto& [pair, band, difference] = jobs[index];
    if (has_values(*pair->a)) {
      difference = Difference::between(first.values(shards, *pair->a, band),
                                       second.values(shards, *pair->b, band));
    } else {
      difference.incomparable = !std::ranges::equal(first.bytes(shards, *pair->a, band),
                                                    second.bytes(shards, *pair->b, band));
    }
    progress.advance(matrix_of(*pair->a).bytes_of(band));
  });
  shards.check_unchanged();
  for (const Job& job : jobs) job.pair->difference += job.difference;
  for (Pair* pair : pairs) {
    if (pair->difference.incomparable)
      pair->mismatch = has_values(*pair->a) ? &kNotFinite : &kBytesDiffer;
  }
}

void measure_all(std::vector<Pair>& pairs, size_t threads) {
  std::map<const Shard*, std::vector<Pair*>> by_shard;
  uint64_t total_bytes = 0;
  for (Pair& pair : pairs) {
    if (pair.mismatch != nullptr) continue;
    by_shard[pair.a->source.shard].push_back(&pair);
    total_bytes += pair.entry().bytes;
  }
  Progress progress(total_bytes);
  for (const auto& [shard, group] : by_shard) {
    measure(group, threads, progress);
    progress.finished(shard->name);
  }
}

void print_text(const std::vector<Pair>& pairs, const Difference& total) {
  const auto dtype = [](const Step* step) {
    return step == nullptr ? "-" : step->source.entry->dtype;
  };
  std::vector<Row> rows = {{"tensor", "A", "B", "shape", "RMS error", "largest difference"}};
  for (const Pair& pair : pairs) {
    const bool measured = pair.mismatch == nullptr;
    rows.push_back({pair.entry().name, dtype(pair.a), dtype(pair.b), shape_text(pair.entry().shape),
                    measured ? number_text("%.3f%%", 100 * pair.error()) : "-",
                    measured ? number_text("%.3g", pair.difference.largest) : pair.mismatch->text});
  }
  print_table(rows, "lllrrl");
  std::printf("\nTensors: %zu, of which %td are equal. RMS error over all: %.3f%%.\n", pairs.size(),
              std::ranges::count(pairs, 0.0, &Pair::error), 100 * total.relative_rms());
}

void print_json(const Request& request, const std::vector<Pair>& pairs, const Difference& total) {
  const auto described = [](const Step* step) -> std::string {
    if (step == nullptr) return "null";
    const Entry& entry = *step->source.entry;
    return json::one_line_object(
        {{"dtype", json::string(entry.dtype)}, {"shape", json::numbers(entry.shape)}});
  };
  JsonReport report("compare");
  report.add("a", json::string(request.input.string()));
  report.add("b", json::string(request.output.string()));
  report.add("relative_rms_error", json::number(total.relative_rms()));
  report.add_list("tensors", pairs.size(), [&](size_t i) -> json::Fields {
    const Pair& pair = pairs[i];
    const bool measured = pair.mismatch == nullptr;
    return {{"name", json::string(pair.entry().name)},
            {"a", described(pair.a)},
            {"b", described(pair.b)},
            {"mismatch", measured ? "null" : json::string(pair.mismatch->id)},
            {"relative_rms_error", json::number(pair.error())},
            {"largest_difference", measured ? json::number(pair.difference.largest) : "null"}};
  });
  report.finish();
}

}  // namespace

void run_compare(const Request& request) {
  chosen_device();  // a bad HALQUANT_TARGET fails before any work
  const Checkpoint a(request.input);
  const Checkpoint b(request.output);
  const std::vector<Step> of_a = plan_dequantization(a);
  const std::vector<Step> of_b = plan_dequantization(b);
  std::vector<Pair> pairs = pair_up(of_a, of_b);
  measure_all(pairs, request.threads);

  Difference total;
  size_t mismatches = 0;
  for (const Pair& pair : pairs) {
    if (pair.mismatch == nullptr) {
      total += pair.difference;
    } else {
      mismatches++;
    }
  }
  std::ranges::sort(pairs, {}, [](const Pair& pair) {
    return std::tuple(pair.mismatch == nullptr, -pair.error(), std::string_view(pair.entry().name));
  });
  if (request.json) {
    print_json(request, pairs, total);
  } else {
    print_text(pairs, total);
  }
  if (mismatches > 0) {
    throw Failure(ExitCode::kMismatch, std::to_string(mismatches) + " of " +
                                           std::to_string(pairs.size()) +
                                           " tensors do not match; the report lists them first");
  }
}

}  // namespace cli
