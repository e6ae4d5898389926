#include "cli/checkpoint/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <set>
#include <utility>

#include "cli/checkpoint/checkpoint.h"
#include "cli/io/interrupt.h"
#include "cli/io/json.h"
#include "cli/io/permissions.h"
#include "cli/report/progress.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStateName = "state.json";
constexpr const char* kStateVersion = "1";

Failure output_failure(const fs::path& path, const std::string& cause) {
  return failure_at(path, cause, ExitCode::kOutputFailed);
}

Failure output_failure(const fs::filesystem_error& error) {
  return output_failure(error.path1(), "cannot write: " + error.code().message());
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

// The files of the model in `folder` that are not among `names`, its index last. They would be
// loaded with, or instead of, the new ones.
std::vector<std::string> stale_weights(const fs::path& folder, const std::set<std::string>& names) {
  std::vector<std::string> stale = {kSingleShardName};
  try {
    const fs::path index = folder / kIndexName;
    for (const std::string& shard : shards_named_by(index, json::read_object(InputFile(index)))) {
      const fs::path home = (folder / shard).parent_path();
      const bool is_inside = (fs::weakly_canonical(home) / "")
                                 .string()
                                 .starts_with((fs::canonical(folder) / "").string());
      if (shard != kSingleShardName && shard.ends_with(".safetensors") && is_inside)
        stale.push_back(shard);
    }
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): without an index, no shard is ours
  }
  stale.emplace_back(kIndexName);
  std::erase_if(stale, [&](const std::string& name) {
    const fs::file_status status = fs::symlink_status(folder / name);
    return names.contains(name) || !fs::exists(status) || fs::is_directory(status);
  });
  return stale;
}

bool create_private_folder(const fs::path& path) {
  if (mkdir(path.c_str(), S_IRWXU) == 0) return true;
  const std::error_code error(errno, std::generic_category());
  if (fs::is_directory(path)) return false;
  throw fs::filesystem_error("mkdir", path, error);
}

}  // namespace

std::string unfinished_settings(const fs::path& folder) try {
  return std::string(
      json::find(json::read_object(InputFile(folder / kStagingName / kStateName)), "settings"));
} catch (const Failure&) {
  return "";
}

std::vector<fs::path> files_replaced(const fs::path& folder,
                                     const std::vector<std::string>& names) try {
  if (!fs::is_directory(folder)) return {};
  std::vector<fs::path> files;
  for (const std::string& name : stale_weights(folder, {names.begin(), names.end()}))
    files.push_back(folder / name);
  for (const std::string& name : names) files.push_back(folder / name);
  return files;
} catch (const fs::filesystem_error& error) {
  throw output_failure(error);
}

OutputFolder::OutputFolder(fs::path path, fs::path source, IfExists if_exists, std::string settings,
                           std::vector<File> files) try
    : path_(std::move(path)),
      source_(std::move(source)),
      staging_(path_ / kStagingName),
      if_exists_(if_exists),
      settings_(std::move(settings)),
      files_(std::move(files)) {
  if (fs::exists(path_) && !fs::is_directory(path_)) {
    throw output_failure(path_, "is not a folder, but the input is one");
  }
  fs::create_directories(fs::absolute(path_ / "").parent_path().parent_path());
  created_ = create_folder("");
  lock();
  if (const fs::file_status status = fs::symlink_status(staging_);
      fs::exists(status) && !fs::is_directory(status)) {
    throw output_failure(staging_, "is in the way of the folder for unfinished files");
  }
  const auto recorded = read_state();
  check_free_to_write();
  create_private_folder(staging_);
  resume(recorded);
} catch (const fs::filesystem_error& error) {
  throw output_failure(error);
}

OutputFolder::~OutputFolder() {
  if (published_) return;
  if (publishing_ || !finished_.empty()) {
    tell("the finished shards stay in " + staging_.string() + "; the same command resumes");
    return;
  }
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
  if (created_) fs::remove(path_, ignored);
}

std::unique_ptr<OutputFile> OutputFolder::create(size_t file) const {
  return std::make_unique<OutputFile>(staging_ / staged_name(file), IfExists::kReplace);
}

void OutputFolder::finish(size_t file, OutputFile& output) {
  output.commit();
  if (files_[file].recipe.empty()) return;
  finished_[staged_name(file)] = fingerprint(file, staging_ / staged_name(file));
  save_state();
}

std::vector<std::string> OutputFolder::publish() try {
  throw_if_interrupted();
  check_free_to_write();
  publishing_ = true;
  save_state();

  const size_t last = files_.size() - 1;
  fs::remove(path_ / files_[last].name);
  sync_folder(path_);
  std::set<std::string> names;
  std::set<fs::path> folders = {path_};
  for (const File& file : files_) {
    names.insert(file.name);
    folders.insert((path_ / file.name).parent_path());
  }
  std::vector<std::string> stale = stale_weights(path_, names);
  for (const std::string& name : stale) fs::remove(path_ / name);
  for (size_t file = 0; file < last; file++) move_into_place(file);
  for (const fs::path& folder : folders) sync_folder(folder);
  move_into_place(last);
  sync_folder(path_);

  fs::remove_all(staging_);
  published_ = true;
  sync_folder(path_);
  if (created_) sync_folder(path_ / "..");
  return stale;
} catch (const fs::filesystem_error& error) {
  throw output_failure(error);
}

// The lock ends with the process. A file system without locks goes without.
void OutputFolder::lock() {
  lock_.emplace(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY));
  if (flock(lock_->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw output_failure(path_, "is being written by another run of halquant");
  }
}

void OutputFolder::check_free_to_write() const {
  if (if_exists_ == IfExists::kFail && !publishing_) {
    for (const fs::path& entry : entries_of(path_)) {
      if (entry.filename() == kStagingName || entry.filename() == "lost+found") continue;
      throw output_failure(path_,
                           "already exists and is not empty; --overwrite replaces the model in it");
    }
  }
  for (const File& file : files_) {
    if (*fs::path(file.name).begin() == kStagingName) {
      throw output_failure(path_ / file.name, "would be in the folder for unfinished files");
    }
    if (fs::is_directory(fs::symlink_status(path_ / file.name))) {
      throw output_failure(path_ / file.name, "is a folder, where a file has to go");
    }
  }
}

// Gives the fingerprints that an unfinished run with the same settings recorded.
std::map<std::string, std::string> OutputFolder::read_state() {
  if (!fs::exists(staging_ / kStateName)) return {};
  std::string state;
  std::string obstacle;
  try {
    state = json::read_object(InputFile(staging_ / kStateName));
    if (json::find(state, "format_version") != kStateVersion) {
      obstacle = "of another version of halquant";
    } else if (const std::string_view theirs = json::find(state, "settings"); theirs != settings_) {
      obstacle = "with other settings, " + std::string(theirs);
    }
  } catch (const Failure&) {
    obstacle = std::string("whose ") + kStateName + " cannot be read";
  }
  if (!obstacle.empty()) {
    if (if_exists_ == IfExists::kReplace) return {};
    throw output_failure(path_,
                         "holds an unfinished run " + obstacle + "; --overwrite starts anew");
  }
  publishing_ = json::find(state, "publishing") == "true";
  std::map<std::string, std::string> recorded;
  for (const json::Member& member : json::members(json::find(state, "finished"))) {
    recorded[member.key] = json::as_string(member.value);
  }
  return recorded;
}

// Keeps the files that are still what the state says, and clears away all else.
void OutputFolder::resume(const std::map<std::string, std::string>& recorded) {
  for (size_t file = 0; file < files_.size(); file++) {
    const auto record = recorded.find(staged_name(file));
    if (record == recorded.end()) continue;
    const fs::path staged = staging_ / record->first;
    const fs::path at = publishing_ && !fs::exists(staged) ? path_ / files_[file].name : staged;
    if (fs::is_regular_file(at) && fingerprint(file, at) == record->second)
      finished_.insert(*record);
  }
  for (const fs::path& entry : entries_of(staging_)) {
    const bool is_needed = entry.filename() == kStateName || finished_.contains(entry.filename());
    if (!is_needed) fs::remove_all(entry);
  }
  if (recorded.empty()) fs::remove(staging_ / kStateName);
}

void OutputFolder::save_state() const {
  json::Fields finished;
  for (const auto& [name, print] : finished_) finished.emplace_back(name, json::string(print));
  const std::string text = json::object({{"format_version", kStateVersion},
                                         {"settings", settings_},
                                         {"publishing", json::boolean(publishing_)},
                                         {"finished", json::object(finished)}}) +
                           '\n';
  OutputFile state(staging_ / kStateName, IfExists::kReplace);
  state.write(0, std::as_bytes(std::span(text)));
  state.commit();
}

// Flat, short and ASCII, but still telling in a message.
std::string OutputFolder::staged_name(size_t file) const {
  std::string name = fs::path(files_[file].name).filename().string().substr(0, 100);
  for (char& character : name) {
    if (static_cast<signed char>(character) < ' ') character = '_';
  }
  return std::to_string(file) + '-' + name + ".staged";
}

std::string OutputFolder::fingerprint(size_t file, const fs::path& at) const {
  const FileStamp stamp = InputFile(at).stamp();
  return files_[file].recipe + " -> " + std::to_string(stamp.bytes) + ' ' +
         std::to_string(stamp.modified);
}

void OutputFolder::move_into_place(size_t file) const {
  const fs::path staged = staging_ / staged_name(file);
  if (is_finished(file) && !fs::exists(staged) && fs::exists(path_ / files_[file].name)) {
    return;  // an earlier run moved it
  }
  const fs::path name = files_[file].name;
  Permissions permissions = Permissions::of(source_ / name);
  for (fs::path folder; const fs::path& part : name) {
    create_folder(folder);
    permissions =
        permissions.moved(Permissions::of(source_ / folder), Permissions::of(path_ / folder));
    folder /= part;
  }
  permissions.apply_to(staged);
  fs::rename(staged, path_ / name);
}

bool OutputFolder::create_folder(const fs::path& relative) const {
  const bool is_new = create_private_folder(path_ / relative);
  if (is_new) Permissions::of(source_ / relative).apply_to(path_ / relative);
  return is_new;
}

}  // namespace cli
