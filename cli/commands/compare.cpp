#include <algorithm>
#include <cstdio>
#include <limits>
#include <map>
#include <tuple>
#include <unordered_map>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/commands/commands.h"
#include "cli/commands/target.h"
#include "cli/conversion/experts.h"
#include "cli/conversion/workers.h"
#include "cli/families/recognition.h"
#include "cli/io/text.h"
#include "cli/reading/band_reader.h"
#include "cli/reading/values.h"
#include "cli/report/json_report.h"
#include "cli/report/progress.h"

namespace cli {
namespace {

// Why a tensor has no error. The ids are for JSON: never change one.
constexpr Reason kOnlyInA{"only_in_a", "only in A"};
constexpr Reason kOnlyInB{"only_in_b", "only in B"};
constexpr Reason kShapesDiffer{"shapes_differ", "the shapes differ"};
constexpr Reason kDtypesDiffer{"dtypes_differ", "the dtypes cannot be compared"};
constexpr Reason kBytesDiffer{"bytes_differ", "the bytes differ"};
constexpr Reason kNotFinite{"not_finite", "a NaN or an infinity on one side"};

struct Tensor {
  const Source* source;
  Values values;

  bool has_values() const { return source->dtype() != kNoFloat; }
  const std::string& dtype() const { return source->stored.entry->dtype; }
};

// The tensors of one name.
struct Pair {
  const Tensor* a = nullptr;
  const Tensor* b = nullptr;
  const Reason* mismatch = nullptr;
  Difference difference = {};

  const Values& values() const { return (a != nullptr ? a : b)->values; }

  double error() const {
    return mismatch != nullptr ? std::numeric_limits<double>::infinity()
                               : difference.relative_rms();
  }
};

// Stacked experts are split if the other checkpoint has a layer for each.
std::vector<Tensor> tensors_of(const Checkpoint& checkpoint, std::span<const Source> sources,
                               const Checkpoint& other) {
  std::optional<Family> family = declared_family(checkpoint);
  if (!family) family = declared_family(other);
  const auto other_has = [&](const std::string& weight) {
    return other.find(weight) != nullptr || other.find(weight + "_packed") != nullptr;
  };
  std::vector<Tensor> tensors;
  for (const Source& source : sources) {
    if (source.is_companion) continue;
    Values values = Values::of(source);
    const std::optional<StackedExperts> stacked =
        family && source.dtype() != kNoFloat
            ? StackedExperts::find(checkpoint, *family, values.name)
            : std::nullopt;
    if (stacked && other_has(stacked->layer_name(0, 0))) {
      for (Values& layer : stacked->split(values)) tensors.push_back({&source, std::move(layer)});
    } else {
      tensors.push_back({&source, std::move(values)});
    }
  }
  return tensors;
}

const Reason* mismatch_of(const Pair& pair) {
  if (pair.b == nullptr) return &kOnlyInA;
  if (pair.a == nullptr) return &kOnlyInB;
  if (pair.a->values.shape != pair.b->values.shape) return &kShapesDiffer;
  const bool are_comparable = pair.a->has_values() || pair.b->has_values()
                                  ? pair.a->has_values() && pair.b->has_values()
                                  : pair.a->dtype() == pair.b->dtype();
  return are_comparable ? nullptr : &kDtypesDiffer;
}

// In the order of A's bytes.
std::vector<Pair> pair_up(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  std::vector<Pair> pairs;
  std::unordered_map<std::string_view, size_t> positions;
  for (const auto& [tensors, side] : {std::pair(&a, &Pair::a), std::pair(&b, &Pair::b)}) {
    for (const Tensor& tensor : *tensors) {
      const auto [position, is_new] = positions.emplace(tensor.values.name, pairs.size());
      if (is_new) pairs.emplace_back();
      const Tensor*& paired = pairs[position->second].*side;
      if (paired == nullptr) paired = &tensor;  // a side file may repeat a name
    }
  }
  for (Pair& pair : pairs) pair.mismatch = mismatch_of(pair);
  return pairs;
}

// One thread's buffers for one checkpoint.
struct Side {
  static constexpr uint64_t kMostBytesPerElement = 7;

  std::span<const float> values(const OpenShards& shards, const Tile& band) {
    return widen(reader.read(shards, band, HQ_F32),
                 band.source->encoding ? HQ_F32 : band.source->dtype(), widened);
  }

  BandReader reader;
  Scratch widened;
};

struct Job {
  Pair* pair;
  Tile a;
  Tile b;
  Difference difference = {};
};

void add_jobs(Pair& pair, std::vector<Job>& jobs) {
  for (const Tile& a : pair.a->values.tiles) {
    for (const Tile& b : pair.b->values.tiles) {
      const Band both = a.place.overlap(b.place);
      if (both.elements() == 0) continue;
      for (const Tile& band : (a.transposed ? a : b).part(both).bands())
        jobs.push_back({&pair, a.part(band.place), b.part(band.place)});
    }
  }
}

void measure(std::span<Pair* const> pairs, size_t threads, Progress& progress) {
  OpenShards shards;
  std::vector<Job> jobs;
  for (Pair* pair : pairs) {
    open_shards_of(*pair->a->source, shards);
    open_shards_of(*pair->b->source, shards);
    add_jobs(*pair, jobs);
  }
  uint64_t largest_band = 0;
  for (const Job& job : jobs) largest_band = std::max(largest_band, job.a.place.elements());
  std::vector<std::pair<Side, Side>> workers(
      worker_count(threads, 2 * Side::kMostBytesPerElement * largest_band));
  run_jobs(workers.size(), jobs.size(), [&](size_t worker, size_t index) {
    auto& [first, second] = workers[worker];
    auto& [pair, a, b, difference] = jobs[index];
    if (pair->a->has_values()) {
      difference = Difference::between(first.values(shards, a), second.values(shards, b));
    } else {
      difference.incomparable =
          !std::ranges::equal(first.reader.read(shards, a), second.reader.read(shards, b));
    }
    progress.advance(a.stored_bytes());
  });
  shards.check_unchanged();
  for (const Job& job : jobs) job.pair->difference += job.difference;
  for (Pair* pair : pairs) {
    if (pair->difference.incomparable)
      pair->mismatch = pair->a->has_values() ? &kNotFinite : &kBytesDiffer;
  }
}

void measure_all(std::vector<Pair>& pairs, size_t threads) {
  std::map<const Shard*, std::vector<Pair*>> by_shard;
  uint64_t total_bytes = 0;
  for (Pair& pair : pairs) {
    if (pair.mismatch != nullptr) continue;
    by_shard[pair.a->source->stored.shard].push_back(&pair);
    for (const Tile& tile : pair.a->values.tiles) total_bytes += tile.stored_bytes();
  }
  Progress progress(total_bytes);
  for (const auto& [shard, group] : by_shard) {
    measure(group, threads, progress);
    progress.finished(shard->name);
  }
}

void print_text(const std::vector<Pair>& pairs, const Difference& total) {
  const auto dtype = [](const Tensor* tensor) { return tensor == nullptr ? "-" : tensor->dtype(); };
  std::vector<Row> rows = {{"tensor", "A", "B", "shape", "RMS error", "largest difference"}};
  for (const Pair& pair : pairs) {
    const bool measured = pair.mismatch == nullptr;
    rows.push_back({pair.values().name, dtype(pair.a), dtype(pair.b),
                    shape_text(pair.values().shape),
                    measured ? number_text("%.3f%%", 100 * pair.error()) : "-",
                    measured ? number_text("%.3g", pair.difference.largest) : pair.mismatch->text});
  }
  print_table(rows, "lllrrl");
  std::printf("\nTensors: %zu, of which %td are equal. RMS error over all: %.3f%%.\n", pairs.size(),
              std::ranges::count(pairs, 0.0, &Pair::error), 100 * total.relative_rms());
}

void print_json(const Request& request, const std::vector<Pair>& pairs, const Difference& total) {
  const auto described = [](const Tensor* tensor) -> std::string {
    if (tensor == nullptr) return "null";
    return json::one_line_object(
        {{"dtype", json::string(tensor->dtype())}, {"shape", json::numbers(tensor->values.shape)}});
  };
  JsonReport report("compare");
  report.add("a", json::string(request.input.string()));
  report.add("b", json::string(request.output.string()));
  report.add("relative_rms_error", json::number(total.relative_rms()));
  report.add_list("tensors", pairs.size(), [&](size_t i) -> json::Fields {
    const Pair& pair = pairs[i];
    const bool measured = pair.mismatch == nullptr;
    return {{"name", json::string(pair.values().name)},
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
  const std::vector<Source> sources_of_a = decoded_sources(a);
  const std::vector<Source> sources_of_b = decoded_sources(b);
  const std::vector<Tensor> of_a = tensors_of(a, sources_of_a, b);
  const std::vector<Tensor> of_b = tensors_of(b, sources_of_b, a);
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
    return std::tuple(pair.mismatch == nullptr, -pair.error(),
                      std::string_view(pair.values().name));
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
