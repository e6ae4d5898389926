#include "cli/conversion/conversion.h"

#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <future>
#include <optional>
#include <set>
#include <unordered_set>
#include <utility>

#include "cli/checkpoint/output_folder.h"
#include "cli/conversion/bands.h"
#include "cli/conversion/index.h"
#include "cli/io/interrupt.h"
#include "cli/io/json.h"
#include "cli/io/permissions.h"
#include "cli/io/text.h"

namespace cli {
namespace {

namespace fs = std::filesystem;
using Kind = FileResult::Kind;

IfExists if_exists(const Request& request) {
  return request.overwrite ? IfExists::kReplace : IfExists::kFail;
}

std::vector<FileResult> plan_shards(const Conversion& conversion) {
  std::vector<FileResult> files;
  std::span<const Step> rest = conversion.steps;
  for (const Shard& shard : conversion.input.shards()) {
    const std::span steps = rest.first(shard.header.tensors.size());
    rest = rest.subspan(steps.size());
    // A shard of nothing but scales has no successor.
    if (std::ranges::all_of(steps, [](const Step& step) { return step.results.empty(); })) continue;
    if (shard.is_side_file && std::ranges::all_of(steps, &Step::is_plain_copy)) {
      files.push_back({Kind::kCopy, shard.name, shard.stamp.bytes, shard.stamp.bytes});
      continue;
    }
    files.push_back(
        {Kind::kShard, shard.name, shard.stamp.bytes, ShardLayout(steps).file_bytes, steps});
  }
  return files;
}

FileResult text_file(const char* name, const std::string& before, std::string after) {
  return {Kind::kText, name, before.size(), after.size(), {}, std::move(after)};
}

// Such as a layer of its own beside the stacked tensor that holds the same expert.
void check_names_differ(const Conversion& conversion) {
  std::unordered_set<std::string> names;
  for (const Step& step : conversion.steps) {
    if (step.source->stored.shard->is_side_file) continue;
    for (const safetensors::Entry& entry : step.entries()) {
      if (names.insert(entry.name).second) continue;
      throw step.source->stored.failure(
          "would be written as " + quote(entry.name) + ", and so would another tensor",
          ExitCode::kNotConvertible);
    }
  }
}

Failure would_touch_input(const fs::path& path, const char* relation) {
  return failure_at(path, std::string(relation) + " the input, which is never written to",
                    ExitCode::kOutputFailed);
}

// Absolute, free of links, and ending in a slash.
fs::path resolved(const fs::path& path) {
  std::error_code unreachable;  // creating the output will say why
  return fs::weakly_canonical(fs::absolute(path), unreachable) / "";
}

// Links can lead from either folder into the other, so the names alone prove nothing.
void check_apart(const Checkpoint& input, const Outcome& outcome, const fs::path& output) {
  const auto check_outside = [&](const fs::path& folder) {
    const std::string place = resolved(folder);
    for (const fs::path& source : outcome.folders) {
      if (place.starts_with((source / "").string()))
        throw would_touch_input(folder, "is, or is inside,");
    }
  };
  check_outside(output);

  const auto identity = [](const fs::path& file) {
    struct stat status{};
    return stat(file.c_str(), &status) == 0 ? std::optional(std::pair(status.st_dev, status.st_ino))
                                            : std::nullopt;
  };
  std::vector<std::string> names;
  std::set<decltype(identity(""))> sources;
  const std::string staging = resolved(output / kStagingName);
  const auto add_source = [&](const std::string& name) {
    const fs::path file = input.path() / name;
    if (resolved(file).string().starts_with(staging)) throw would_touch_input(staging, "holds");
    sources.insert(identity(file));
  };
  names.reserve(outcome.files.size());
  for (const FileResult& file : outcome.files) names.push_back(file.name);
  std::ranges::for_each(names, add_source);
  std::ranges::for_each(outcome.left_out, add_source);
  for (const Shard& shard : input.shards()) add_source(shard.name);
  sources.erase(std::nullopt);
  for (const fs::path& file : files_replaced(output, names)) {
    check_outside(file.parent_path());
    if (sources.contains(identity(file))) throw would_touch_input(file, "is a file of");
  }
}

// What makes two runs the same command.
std::string settings_of(const char* command, const Request& request, const json::Fields& more) {
  std::string skip;
  for (const std::string& glob : request.skip)
    skip.append(skip.empty() ? "" : ", ").append(json::string(glob));
  json::Fields fields = {{"command", json::string(command)},
                         {"input", json::string(printable(resolved(request.input).string()))},
                         {"skip", '[' + skip + ']'},
                         {"convert_ragged", json::boolean(request.convert_ragged)},
                         {"pow2_scales", json::boolean(request.pow2_scales)}};
  fields.insert(fields.end(), more.begin(), more.end());
  return json::one_line_object(fields);
}

// The shards that are read, and a digest of what is done with each tensor.
std::string recipe_of(const FileResult& file) {
  if (file.kind != Kind::kShard) return "";
  std::string plan = file.name + ShardLayout(file.steps).header_bytes;
  for (const Step& step : file.steps) {
    if (const std::optional<Encoding>& encoding = step.source->encoding)
      plan += json::numbers(std::array{encoding->block.rows, encoding->block.columns});
  }
  std::string recipe =
      std::to_string(crc32_z(0, reinterpret_cast<const Bytef*>(plan.data()), plan.size()));
  for (const Shard* shard : shards_read_by(file.steps)) {
    const FileStamp& stamp = shard->stamp;
    recipe += ' ' + json::numbers(std::array{stamp.bytes, stamp.modified, stamp.changed});
  }
  return recipe;
}

void copy_file(const fs::path& source, OutputFile& output, Progress& progress) {
  const InputFile input(source);
  const Matrix bytes = Matrix::of_bytes(0, input.size());
  Scratch scratch;
  output.reserve(input.size());
  for (const Band& band : bands_of(bytes.whole())) {
    const std::span part = scratch.take(band.elements());
    bytes.read(input, band, part);
    bytes.write(output, band, part);
    progress.advance(part.size());
  }
  input.check_unchanged_since(input.stamp());
}

// Only a warning: some file systems compress, and some do not know their free space.
void warn_if_short_of_space(const fs::path& folder, uint64_t needed) {
  std::error_code unknown;
  const uint64_t available = fs::space(folder, unknown).available;
  if (unknown || available >= needed) return;
  tell("warning: " + size_text(needed) + " are to be written, but " + folder.string() + " has " +
       size_text(available) + " free");
}

std::vector<std::string> write_folder(const Conversion& conversion, const Request& request,
                                      std::vector<FileResult>& files) {
  std::vector<OutputFolder::File> wanted;
  wanted.reserve(files.size());
  for (const FileResult& file : files) wanted.push_back({file.name, recipe_of(file)});
  OutputFolder folder(request.output, request.input, if_exists(request),
                      settings_of(conversion.command, request, conversion.settings),
                      std::move(wanted));

  uint64_t to_read = 0;
  uint64_t to_write = 0;
  for (size_t i = 0; i < files.size(); i++) {
    files[i].resumed = folder.is_finished(i);
    if (files[i].resumed) continue;
    to_read += files[i].kind == Kind::kCopy ? files[i].input_bytes : bytes_to_read(files[i].steps);
    to_write += files[i].output_bytes;
  }
  if (const auto resumed = std::ranges::count_if(files, &FileResult::resumed); resumed > 0) {
    tell("resuming: " + std::to_string(resumed) + " of " +
         std::to_string(std::ranges::count(files, Kind::kShard, &FileResult::kind)) +
         " shards are done");
  }
  warn_if_short_of_space(request.output, to_write);

  Progress progress(to_read);
  std::future<void> syncing;  // of the file before, while the next one is converted
  for (size_t i = 0; i < files.size(); i++) {
    const FileResult& file = files[i];
    if (file.resumed) continue;
    std::unique_ptr<OutputFile> output = folder.create(i);
    if (file.kind == Kind::kShard) write_shard(file.steps, *output, conversion.writer, progress);
    if (file.kind == Kind::kCopy) copy_file(request.input / file.name, *output, progress);
    if (file.kind == Kind::kText) output->write(0, std::as_bytes(std::span(file.text)));
    if (syncing.valid()) syncing.get();
    syncing = std::async([&folder, &progress, &file, i, written = std::move(output)] {
      folder.finish(i, *written);
      if (file.kind == Kind::kShard) progress.finished(file.name);
    });
  }
  syncing.get();
  return folder.publish();
}

std::vector<double> write_single_file(const Conversion& conversion, const Request& request,
                                      const FileResult& file) {
  if (std::error_code absent; fs::equivalent(request.input, request.output, absent)) {
    throw would_touch_input(request.output, "is");
  }
  OutputFile output(request.output, if_exists(request));
  Progress progress(bytes_to_read(file.steps));
  std::vector<double> errors = write_shard(file.steps, output, conversion.writer, progress);
  const auto folder_of = [](const fs::path& path) {
    return Permissions::of(fs::absolute(path).parent_path());
  };
  const Permissions permissions =
      Permissions::of(request.input).moved(folder_of(request.input), folder_of(request.output));
  output.commit();
  permissions.apply_to(request.output);
  progress.finished(request.output.filename());
  if (!conversion.writer.measures_error) errors.clear();
  return errors;
}

}  // namespace

uint64_t Outcome::output_bytes() const {
  uint64_t bytes = 0;
  for (const FileResult& file : files) bytes += file.output_bytes;
  return bytes;
}

Outcome plan_files(const Conversion& conversion) {
  const Checkpoint& input = conversion.input;
  check_names_differ(conversion);
  Outcome outcome{plan_shards(conversion)};
  if (!input.is_folder()) return outcome;

  OtherFiles others = list_other_files(input);
  outcome.left_out = std::move(others.left_out);
  outcome.links_outside = std::move(others.links_outside);
  outcome.folders = std::move(others.folders);
  for (const auto& [name, bytes] : others.copied)
    outcome.files.push_back({Kind::kCopy, name, bytes, bytes});
  if (!input.index().empty()) {
    outcome.files.push_back(
        text_file(kIndexName, input.index(), updated_index(input, conversion.steps)));
  }
  outcome.files.push_back(text_file(kConfigName, input.config(), conversion.config));
  return outcome;
}

Outcome carry_out(const Conversion& conversion, const Request& request) {
  Outcome outcome = plan_files(conversion);
  if (request.dry_run) return outcome;
  if (conversion.input.is_folder()) {
    check_apart(conversion.input, outcome, request.output);
    defer_signals();
    outcome.removed = write_folder(conversion, request, outcome.files);
  } else {
    defer_signals();
    outcome.errors = write_single_file(conversion, request, outcome.files.front());
  }
  return outcome;
}

bool was_begun(const char* command, const Request& request, const json::Fields& settings) {
  return !request.dry_run &&
         unfinished_settings(request.output) == settings_of(command, request, settings);
}

void drop_outdated_duplicates(Conversion& conversion) {
  const std::span tensors = conversion.input.tensors();
  for (size_t i = 0; i < tensors.size(); i++) {
    const Step& first =
        conversion.steps[conversion.input.find(tensors[i].entry->name) - tensors.data()];
    if (&first != &conversion.steps[i] && !first.is_plain_copy()) {
      conversion.steps[i] = {conversion.steps[i].source, Action::kDrop};
    }
  }
}

std::string without_quantization(const std::string& config) {
  std::string text = json::without(config, "quantization_config");
  const std::string_view inner = json::find(text, "text_config");
  if (!inner.starts_with('{')) return text;
  return json::with(text, "text_config", json::without(inner, "quantization_config"));
}

const std::string& required_config(const Checkpoint& folder) {
  if (!folder.config().empty()) return folder.config();
  throw failure_at(folder.path() / kConfigName,
                   "is missing; for weights without a config, name the .safetensors file itself");
}

}  // namespace cli
