#include "cli/conversion/shard_writer.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <limits>
#include <map>
#include <string_view>
#include <unordered_map>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/conversion/band_quantizer.h"
#include "cli/conversion/workers.h"
#include "cli/io/interrupt.h"
#include "cli/reading/band_reader.h"
#include "cli/reading/values.h"

namespace cli {
namespace {

using safetensors::Entry;

constexpr float kNoGlobalScale = std::numeric_limits<float>::infinity();

// "[3, 17]"
std::string coordinates(const Sizes& shape, uint64_t index) {
  std::string text = "]";
  for (size_t axis = shape.size(); axis-- > 0;) {
    text.insert(0, std::to_string(index % shape[axis]));
    if (axis > 0) text.insert(0, ", ");
    index /= shape[axis];
  }
  return '[' + text;
}

// A mask or a bound that is only copied may be infinite.
void check_finite(const Tile& band, std::span<const std::byte> values, bool is_learned = true) {
  const Source& source = *band.source;
  const std::optional<size_t> index =
      (is_learned ? find_non_finite : find_nan)(values, source.dtype());
  if (!index) return;
  const Band& place = band.place;
  const Band at =
      band.part({place.row + *index / place.columns, place.column + *index % place.columns, 1, 1})
          .in_source();
  throw source.stored.failure((is_learned ? "holds a NaN or an infinity at " : "holds a NaN at ") +
                                  coordinates(source.shape, at.row * source.columns() + at.column),
                              ExitCode::kNotConvertible);
}

bool holds_a_nan(const BandQuantizer::Result& result) {
  if (hq_dtype_bits(result.scale_dtype) > 8)
    return find_non_finite(result.scales, result.scale_dtype).has_value();
  const std::byte nan{static_cast<uint8_t>(result.scale_dtype == HQ_E8M0 ? 0xFF : 0x7F)};
  return std::memchr(result.scales.data(), std::to_integer<int>(nan), result.scales.size()) !=
         nullptr;
}

// A result, with the places of what it writes.
struct Route {
  const Step* step;
  const Result* result;
  Matrix to = {};       // the values, or the bytes of the codes
  Block per_byte = {};  // of the codes
  Matrix scales = {};
  Block block = {};
  const Entry* global_scale_entry = nullptr;
  const Entry* shape_entry = nullptr;
  float global_scale = 1;
};

// One thread's buffers.
class Worker {
 public:
  Worker(const OpenShards& input, OutputFile& output, const WriterOptions& options)
      : input_(input),
        output_(output),
        measures_error_(options.measures_error),
        quantizer_(options.device) {}

  // The values, the codes with their scales, and for the error the two sides in f32.
  static uint64_t most_bytes_per_element(const WriterOptions& options) {
    return options.measures_error ? 14 : 6;
  }

  float global_scale_of(const Tile& band) {
    throw_if_interrupted();
    const hq_dtype dtype = band.source->dtype();
    const std::span values = reader_.read(input_, band);
    const float scale = quantizer_.global_scale_of(values, dtype, band.place);
    if (scale != 1) return scale;
    // That is also the answer for values that have no say, or that nothing can be made of.
    check_finite(band, values);
    return are_all_zero(values, dtype) ? kNoGlobalScale : scale;
  }

  Difference write(const Route& route, const Tile& band) {
    const Source& source = *band.source;
    const std::span values = reader_.read(input_, band);
    if (route.step->scheme != nullptr) return quantize(route, band, values);
    if (source.dtype() != kNoFloat) {
      const Entry& entry = *source.stored.entry;
      check_finite(band, values, source.encoding || is_weight(entry) || is_bias(entry));
    }
    route.to.write(output_, band.place, values);
    return {};
  }

 private:
  Difference quantize(const Route& route, const Tile& band, std::span<const std::byte> values) {
    const hq_dtype dtype = band.source->dtype();
    const BandQuantizer::Result result = quantizer_.quantize(
        values, dtype, band.place, route.step->scheme->arithmetic(), route.global_scale);
    // A bad value makes its block's scale NaN, so good weights need no pass of their own.
    if (holds_a_nan(result)) check_finite(band, values);
    route.to.write(output_, band.place.in(route.per_byte), result.codes);
    route.scales.write(output_, band.place.in(route.block), result.scales);
    if (!measures_error_) return {};
    return Difference::between(widen(values, dtype, widened_), quantizer_.restore());
  }

  const OpenShards& input_;
  OutputFile& output_;
  bool measures_error_;
  BandReader reader_;
  BandQuantizer quantizer_;
  Scratch widened_;
};

std::vector<Route> find_routes(std::span<const Step> steps, const safetensors::Header& output) {
  std::unordered_map<std::string_view, const Entry*> placed;
  for (const Entry& tensor : output.tensors) placed[tensor.name] = &tensor;
  std::vector<Route> routes;
  for (const Step& step : steps) {
    for (const Result& result : step.results) {
      const Values& values = result.values;
      Route& route = routes.emplace_back(Route{&step, &result});
      if (step.scheme == nullptr) {
        const Entry& entry = *placed.at(values.name);
        route.to = step.source->dtype() == kNoFloat ? Matrix::of_bytes(entry.offset, entry.bytes)
                                                    : Matrix::of(entry);
        continue;
      }
      const LayerTensors layer =
          step.scheme->tensors_of(values.name, values.shape, step.source->dtype());
      route.per_byte.columns = has_4_bit_codes(step.scheme->arithmetic().format) ? 2 : 1;
      route.to = {placed.at(layer.codes.name)->offset, 0,
                  values.shape.back() / route.per_byte.columns};
      route.scales = Matrix::of(*placed.at(layer.scales.name));
      route.block = step.scheme->block(values.shape.back());
      if (layer.global_scale) route.global_scale_entry = placed.at(layer.global_scale->name);
      if (layer.shape) route.shape_entry = placed.at(layer.shape->name);
    }
  }
  return routes;
}

// The first pass. It reads the joined layers of other shards too, so a shard needs nothing from an
// earlier one, and the second pass finds its own in the page cache.
void measure_global_scales(std::span<Route> routes, const Shard& shard, std::deque<Worker>& workers,
                           Progress& progress) {
  struct Job {
    const std::vector<Tile>* joined;
    Tile band;
    float scale = 0;
  };
  std::map<const std::vector<Tile>*, float> scales;
  std::vector<Job> jobs;
  for (const Route& route : routes) {
    const std::vector<Tile>* joined = route.result->joined.get();
    if (joined == nullptr || !scales.emplace(joined, kNoGlobalScale).second) continue;
    for (const Tile& tile : *joined) {
      for (const Tile& band : (tile.transposed ? tile.turned() : tile).bands())
        jobs.push_back({joined, band});
    }
  }
  run_jobs(workers.size(), jobs.size(), [&](size_t worker, size_t index) {
    auto& [joined, band, scale] = jobs[index];
    scale = workers[worker].global_scale_of(band);
    progress.advance(band.source->stored.shard == &shard ? band.stored_bytes() / 2 : 0);
  });
  // The largest magnitude has the smallest scale.
  for (const Job& job : jobs) scales[job.joined] = std::min(scales[job.joined], job.scale);
  for (Route& route : routes) {
    const auto found = scales.find(route.result->joined.get());
    if (found != scales.end() && found->second != kNoGlobalScale)
      route.global_scale = found->second;
  }
}

void write_small_tensors(const Route& route, OutputFile& output) {
  if (route.global_scale_entry != nullptr) {
    output.write(route.global_scale_entry->offset,
                 std::as_bytes(std::span(&route.global_scale, 1)));
  }
  if (route.shape_entry != nullptr) {
    output.write(route.shape_entry->offset, std::as_bytes(std::span(route.result->values.shape)));
  }
}

}  // namespace

ShardLayout::ShardLayout(std::span<const Step> steps) {
  const Shard& source = *steps.front().source->stored.shard;
  header.metadata = source.header.metadata;
  for (const Step& step : steps) {
    for (Entry& entry : step.entries()) header.tensors.push_back(std::move(entry));
  }
  header_bytes = safetensors::lay_out(header);
  if (header_bytes.size() > safetensors::kMaxHeaderBytes) {
    throw failure_at(source.path, "would get a header larger than safetensors readers accept",
                     ExitCode::kNotConvertible);
  }
  file_bytes = header_bytes.size();
  for (const Entry& tensor : header.tensors) file_bytes += tensor.bytes;
}

uint64_t bytes_to_read(std::span<const Step> steps) {
  uint64_t bytes = 0;
  for (const Step& step : steps) {
    for (const Result& result : step.results) {
      for (const Tile& tile : result.values.tiles) bytes += tile.stored_bytes();
    }
  }
  return bytes;
}

std::vector<double> write_shard(std::span<const Step> steps, OutputFile& output,
                                const WriterOptions& options, Progress& progress) {
  struct Job {
    const Route* route;
    Tile band;
    Difference difference = {};
  };
  const ShardLayout layout(steps);
  std::vector<Route> routes = find_routes(steps, layout.header);
  OpenShards input;
  for (const Shard* shard : shards_read_by(steps)) input.open(*shard);
  std::vector<Job> jobs;
  uint64_t largest_band = kUsualBandElements;
  for (const Route& route : routes) {
    for (const Tile& tile : route.result->values.tiles) {
      for (const Tile& band : tile.bands(route.block)) {
        jobs.push_back({&route, band});
        largest_band = std::max(largest_band, band.place.elements());
      }
    }
  }

  const size_t threads = options.device.type == HQ_CPU ? options.threads : 1;
  const size_t count =
      worker_count(threads, largest_band * Worker::most_bytes_per_element(options));
  std::deque<Worker> workers;
  while (workers.size() < count) workers.emplace_back(input, output, options);

  output.reserve(layout.file_bytes);
  measure_global_scales(routes, *steps.front().source->stored.shard, workers, progress);
  run_jobs(count, jobs.size(), [&](size_t worker, size_t index) {
    auto& [route, band, difference] = jobs[index];
    difference = workers[worker].write(*route, band);
    progress.advance(band.stored_bytes() / (route->result->joined ? 2 : 1));
  });
  for (const Route& route : routes) write_small_tensors(route, output);
  input.check_unchanged();
  // Last, so that no reader accepts what a crash leaves behind.
  output.write(0, std::as_bytes(std::span(layout.header_bytes)));

  std::vector<Difference> differences(steps.size());
  for (const Job& job : jobs) differences[job.route->step - steps.data()] += job.difference;
  std::vector<double> errors(steps.size());
  std::ranges::transform(differences, errors.begin(), &Difference::relative_rms);
  return errors;
}

}  // namespace cli
