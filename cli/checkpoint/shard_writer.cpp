#include "cli/checkpoint/shard_writer.h"

#include <algorithm>
#include <deque>
#include <string_view>
#include <unordered_map>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/conversion/workers.h"
#include "cli/schemes/band_quantizer.h"
#include "cli/schemes/fp8_reader.h"
#include "cli/schemes/values.h"

namespace cli {
namespace {

using safetensors::Entry;

// "[3, 17]"
std::string coordinates(const Entry& tensor, uint64_t index) {
  std::string text = "]";
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    text.insert(0, std::to_string(index % tensor.shape[axis]));
    if (axis > 0) text.insert(0, ", ");
    index /= tensor.shape[axis];
  }
  return '[' + text;
}

// A step, with the places of what it reads and writes.
struct Route {
  const Step* step;
  Matrix from;
  Matrix to;
  Matrix scales;
};

struct Job {
  size_t route;
  Band band;
  Difference difference = {};
};

void check_finite(const Route& route, const Band& band, std::span<const std::byte> values,
                  hq_dtype dtype) {
  const StoredTensor& source = route.step->source;
  // A mask or a bound may be infinite.
  const bool is_learned =
      route.step->action != Action::kCopy || is_weight(*source.entry) || is_bias(*source.entry);
  const std::optional<size_t> index = (is_learned ? find_non_finite : find_nan)(values, dtype);
  if (!index) return;
  const uint64_t row = band.row + *index / band.columns;
  const uint64_t element = row * route.from.columns + band.column + *index % band.columns;
  throw source.failure((is_learned ? "holds a NaN or an infinity at " : "holds a NaN at ") +
                           coordinates(*source.entry, element),
                       ExitCode::kNotConvertible);
}

// One thread's buffers.
class Worker {
 public:
  // With the error measured: the values, the codes, and the two sides in f32.
  static constexpr uint64_t kMostBytesPerElement = 13;

  Worker(const OpenShards& input, OutputFile& output, const WriterOptions& options)
      : input_(input),
        output_(output),
        measures_error_(options.measures_error),
        quantizer_(options.device, options.rule) {}

  void run(const Route& route, Job& job) {
    if (route.step->action == Action::kQuantize) {
      job.difference = quantize(route, job.band);
    } else if (route.step->action == Action::kDequantize) {
      const std::span values = dequantizer_.read(input_, *route.step, job.band, HQ_BF16);
      check_finite(route, job.band, values, HQ_BF16);
      route.to.write(output_, job.band, values);
    } else {
      copy(route, job.band);
    }
  }

 private:
  std::span<const std::byte> read(const Route& route, const Band& band) {
    const std::span values = values_.take(route.from.bytes_of(band));
    route.from.read(input_[*route.step->source.shard], band, values);
    return values;
  }

  void copy(const Route& route, const Band& band) {
    const Entry& source = *route.step->source.entry;
    const std::span values = read(route, band);
    if (const hq_dtype dtype = float_dtype(source); dtype != kNoFloat) {
      check_finite(route, band, values, dtype);
    }
    route.to.write(output_, band, values);
  }

  Difference quantize(const Route& route, const Band& band) {
    const hq_dtype dtype = float_dtype(*route.step->source.entry);
    const std::span values = read(route, band);
    const BandQuantizer::Result result = quantizer_.quantize(values, dtype, band);
    // A bad value makes its block's scale NaN, so good weights need no pass of their own.
    if (find_non_finite(result.scales, HQ_F32)) check_finite(route, band, values, dtype);
    route.to.write(output_, band, result.codes);
    route.scales.write(output_, band.in_blocks(), result.scales);
    if (!measures_error_) return {};
    return Difference::between(widen(values, dtype, widened_), quantizer_.restore());
  }

  const OpenShards& input_;
  OutputFile& output_;
  bool measures_error_;
  BandQuantizer quantizer_;
  BandDequantizer dequantizer_;
  Scratch values_;
  Scratch widened_;
};

std::vector<Route> find_routes(std::span<const Step> steps, const safetensors::Header& output) {
  std::unordered_map<std::string_view, const Entry*> placed;
  for (const Entry& tensor : output.tensors) placed[tensor.name] = &tensor;
  // Other dtypes are only ever copied, and may have elements smaller than a byte.
  const auto matrix_of = [](const Step& step, const Entry& tensor) {
    const bool as_bytes = step.action == Action::kCopy && float_dtype(tensor) == kNoFloat;
    return as_bytes ? Matrix::of_bytes(tensor.offset, tensor.bytes) : Matrix::of(tensor);
  };
  std::vector<Route> routes;
  for (const Step& step : steps) {
    const Entry& source = *step.source.entry;
    Route& route = routes.emplace_back(Route{&step, {}, {}, {}});
    if (step.action == Action::kDrop) continue;
    route.from = matrix_of(step, source);
    route.to = matrix_of(step, *placed.at(source.name));
    if (step.action == Action::kQuantize)
      route.scales = Matrix::of(*placed.at(scales_name(source.name)));
  }
  return routes;
}

}  // namespace

std::vector<Entry> results_of(const Step& step) {
  const Entry& source = *step.source.entry;
  std::vector<Entry> results;
  if (step.action == Action::kCopy) results = {source};
  if (step.action == Action::kDequantize) results = {{source.name, "BF16", source.shape}};
  if (step.action == Action::kQuantize) {
    const std::vector grid = {blocks_along(source.shape[0]), blocks_along(source.shape[1])};
    results = {{source.name, "F8_E4M3", source.shape}, {scales_name(source.name), "F32", grid}};
  }
  for (Entry& result : results) result.bytes = safetensors::bytes_needed(result);
  return results;
}

ShardLayout::ShardLayout(std::span<const Step> steps) {
  const Shard& source = *steps.front().source.shard;
  header.metadata = source.header.metadata;
  for (const Step& step : steps) {
    for (Entry& result : results_of(step)) header.tensors.push_back(std::move(result));
  }
  header_bytes = safetensors::lay_out(header);
  if (header_bytes.size() > safetensors::kMaxHeaderBytes) {
    throw failure_at(source.path, "would get a header larger than safetensors readers accept",
                     ExitCode::kNotConvertible);
  }
  file_bytes = header_bytes.size();
  for (const Entry& tensor : header.tensors) file_bytes += tensor.bytes;
}

std::vector<double> write_shard(std::span<const Step> steps, OutputFile& output,
                                const WriterOptions& options, Progress& progress) {
  const ShardLayout layout(steps);
  const std::vector<Route> routes = find_routes(steps, layout.header);
  OpenShards input;
  std::vector<Job> jobs;
  uint64_t largest_band = 0;
  for (size_t i = 0; i < steps.size(); i++) {
    open_shards_of(steps[i], input);
    const Matrix& from = routes[i].from;
    for (const Band& band :
         steps[i].action == Action::kQuantize ? from.bands_of_blocks() : from.bands()) {
      jobs.push_back({i, band});
      largest_band = std::max(largest_band, band.elements());
    }
  }

  const size_t threads = options.device.type == HQ_CPU ? options.threads : 1;
  const size_t count = worker_count(threads, largest_band * Worker::kMostBytesPerElement);
  std::deque<Worker> workers;
  while (workers.size() < count) workers.emplace_back(input, output, options);

  output.reserve(layout.file_bytes);
  run_jobs(count, jobs.size(), [&](size_t worker, size_t index) {
    Job& job = jobs[index];
    workers[worker].run(routes[job.route], job);
    progress.advance(routes[job.route].from.bytes_of(job.band));
  });
  input.check_unchanged();
  // Last, so that no reader accepts what a crash leaves behind.
  output.write(0, std::as_bytes(std::span(layout.header_bytes)));

  std::vector<Difference> differences(steps.size());
  for (const Job& job : jobs) differences[job.route] += job.difference;
  std::vector<double> errors(steps.size());
  std::ranges::transform(differences, errors.begin(), &Difference::relative_rms);
  return errors;
}

}  // namespace cli
