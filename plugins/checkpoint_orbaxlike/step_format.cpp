#include "step_format.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <format>
#include <functional>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/reading.h>

#include "bookkeeping.h"
#include "bytes.h"
#include "maxtext_layout.h"
#include "store.h"
#include "tree.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;

/// MaxText's name for its state, Orbax's for a sole item, and that of its emergency manager.
constexpr std::array<std::string_view, 3> usual_items{our_item, "default", "state"};

/// Orbax's own files, or what remains when they are lost, distinguish a step from any other folder.
bool has_marks_of_a_step(const fs::path& path) {
  return std::ranges::any_of(std::array{step_metadata_file, commit_file, our_item},
                             [&](std::string_view name) { return sdk::is_present(path / name); });
}

/// The tree items in a step, or the one among them that has a usual name.
std::vector<fs::path> trees_in(const fs::path& step) {
  for (const std::string_view item : usual_items) {
    if (is_tree(step / item)) {
      return {step / item};
    }
  }
  try {
    std::vector<fs::path> trees = sdk::list_folder(step);
    std::erase_if(trees, std::not_fn(is_tree));
    return trees;
  } catch (const sdk::FileError& error) {
    sdk::throw_read_failure(error);
  }
}

}  // namespace

std::optional<int64_t> StepFormat::step_in(std::string_view name) const {
  int64_t step = -1;
  std::from_chars(name.begin(), name.end(), step);
  return step >= 0 && name_for(step) == name ? std::optional(step) : std::nullopt;
}

// MaxText names a folder after the step that was taken last, counted from 0.
std::optional<int64_t> StepFormat::label_of(const CheckpointReader& source) const {
  const CheckpointFacts& facts = source.facts();
  const bool has_count =
      std::ranges::count(source.arrays(), StatePath{"step"}, &StoredArray::path) > 0;
  return facts.layout == "maxtext" && has_count && facts.step > 0 ? *facts.step - 1 : facts.step;
}

bool StepFormat::is_checkpoint(const fs::path& path) const {
  std::error_code unreadable;
  return fs::is_directory(path, unreadable) &&
         (has_marks_of_a_step(path) || fs::is_empty(path, unreadable) || unreadable);
}

void StepFormat::write(const sdk::Share& share, const fs::path& path, sdk::Team& team) const {
  const auto began = std::chrono::system_clock::now();
  write_tree(share, path / our_item, options_.variant, team);
  if (team.leads()) {
    write_bookkeeping(path, began);
  }
}

void StepFormat::copy(CheckpointReader& source, const fs::path& path) const {
  const auto began = std::chrono::system_clock::now();
  copy_tree(source, path / our_item, options_.variant);
  write_bookkeeping(path, began);
}

std::unique_ptr<CheckpointReader> StepFormat::in_layout(CheckpointReader& ours,
                                                        std::string_view layout) const {
  return maxtext::from_ours(ours, layout == "maxtext", options_.maxtext);
}

std::unique_ptr<CheckpointReader> StepFormat::open(const fs::path& path) const {
  const fs::path folder = path.has_filename() ? path : path.parent_path();
  if (is_tree(path)) {
    return open_tree(path, step_in(folder.parent_path().filename().string()), options_);
  }
  const std::optional<int64_t> label = step_in(folder.filename().string());
  std::error_code ignored;
  const bool is_step = (label && is_checkpoint(path)) ||
                       sdk::is_present(path / step_metadata_file) || is_tree(path / our_item);
  if (!is_step) {
    return nullptr;
  }
  const std::vector<fs::path> trees = trees_in(path);
  if (trees.empty()) {
    if (fs::is_regular_file(path / "checkpoint", ignored) ||
        fs::is_regular_file(path / our_item / "checkpoint", ignored)) {
      unsupported(path.string(), "the old format that keeps values in a msgpack file");
    }
    // Opening it reports what is wrong: a file is missing, or this user may not read it.
    return open_tree(path / our_item, label, options_);
  }
  if (trees.size() > 1) {
    throw Refusal(std::format("{} holds several trees; name one, such as {}", path.string(),
                              trees.front().string()));
  }
  auto reader = open_tree(trees.front(), label, options_);
  check_bookkeeping(path);
  return reader;
}

std::optional<double> StepFormat::written_at(const fs::path& path) const {
  return commit_time(path);
}

}  // namespace trainer::orbax
