#include "step_format.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <format>
#include <vector>

#include <trainer/api/error.h>

#include "json.h"
#include "store.h"
#include "tree.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view our_item = "items";
/// MaxText's name for its state, Orbax's for a sole item, and that of its emergency manager.
constexpr std::array<std::string_view, 3> usual_items{our_item, "default", "state"};
constexpr std::string_view metadata_file = "_CHECKPOINT_METADATA";
/// Orbax looks for it only on an object store, which has no rename.
constexpr std::string_view commit_file = "commit_success.txt";

int64_t unix_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Orbax's own files, or what they leave when they are lost, tell a step from a stranger's folder.
bool has_marks_of_a_step(const fs::path& path) {
  std::error_code ignored;
  return std::ranges::any_of(
      std::array{metadata_file, commit_file, our_item},
      [&](std::string_view name) { return fs::exists(path / name, ignored); });
}

/// The tree items in a step, or the one among them that has a usual name.
std::vector<fs::path> trees_in(const fs::path& step) {
  for (const std::string_view item : usual_items) {
    if (is_tree(step / item)) {
      return {step / item};
    }
  }
  std::vector<fs::path> trees;
  std::error_code code;
  for (fs::directory_iterator entry(step, code); !code && entry != fs::directory_iterator();
       entry.increment(code)) {
    if (is_tree(entry->path())) {
      trees.push_back(entry->path());
    }
  }
  if (code == std::errc::permission_denied || code == std::errc::too_many_files_open) {
    throw Refusal(sdk::FileError("list", step, code).what());
  }
  std::ranges::sort(trees);
  return trees;
}

}  // namespace

std::optional<int64_t> StepFormat::step_in(std::string_view name) const {
  int64_t step = -1;
  std::from_chars(name.begin(), name.end(), step);
  return step >= 0 && name_for(step) == name ? std::optional(step) : std::nullopt;
}

bool StepFormat::is_checkpoint(const fs::path& path) const {
  std::error_code unreadable;
  return fs::is_directory(path, unreadable) &&
         (has_marks_of_a_step(path) || fs::is_empty(path, unreadable) || unreadable);
}

void StepFormat::write(const StateTree& state, const fs::path& path) const {
  const int64_t began = unix_nanoseconds();
  write_tree(state, path / our_item);
  sdk::File::create(path / metadata_file)
      .append(
          std::format(R"({{"item_handlers": {{"{}": "orbax.checkpoint._src.handlers.)"
                      R"(pytree_checkpoint_handler.PyTreeCheckpointHandler"}}, "metrics": {{}}, )"
                      R"("performance_metrics": {{}}, "init_timestamp_nsecs": {}, )"
                      R"("commit_timestamp_nsecs": {}, "custom_metadata": {{}}}})",
                      our_item, began, unix_nanoseconds()));
  for (const fs::path& folder : {path / our_item, path}) {
    sdk::File::create(folder / commit_file).append("Committed by trainer.\n");
  }
}

std::unique_ptr<CheckpointReader> StepFormat::open(const fs::path& path) const {
  if (is_tree(path)) {
    return open_tree(path);
  }
  const fs::path name = (path.has_filename() ? path : path.parent_path()).filename();
  std::error_code ignored;
  const bool is_step = (step_in(name.string()) && is_checkpoint(path)) ||
                       fs::exists(path / metadata_file, ignored) || is_tree(path / our_item);
  if (!is_step) {
    return nullptr;
  }
  const std::vector<fs::path> trees = trees_in(path);
  if (trees.empty()) {
    if (fs::is_regular_file(path / "checkpoint", ignored) ||
        fs::is_regular_file(path / our_item / "checkpoint", ignored)) {
      unsupported(path.string(), "the old format that keeps values in a msgpack file");
    }
    // Opening says what is wrong: a file is missing, or out of this user's reach.
    return open_tree(path / our_item);
  }
  if (trees.size() > 1) {
    throw Refusal(std::format("{} holds several trees; name one, such as {}", path.string(),
                              trees.front().string()));
  }
  return open_tree(trees.front());
}

std::optional<double> StepFormat::written_at(const fs::path& path) const {
  constexpr size_t largest_metadata = size_t{1} << 20U;
  try {
    const Blob file = Blob::of_file(path, metadata_file);
    return read_json(file.read_all(largest_metadata), file.where(), [](const Json& json) {
      return json.at("commit_timestamp_nsecs").get<double>() * 1e-9;
    });
  } catch (const Error&) {
    return std::nullopt;  // Nothing but the timer depends on this file.
  }
}

}  // namespace trainer::orbax
