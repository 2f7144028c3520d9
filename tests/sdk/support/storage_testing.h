// What the tests of files, of the checkpoint parts and of each checkpointer share.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/error.h>
#include <trainer/sdk/io/file_system.h>

#include "messages.h"

namespace trainer::testing {

/// The message of the `Exception` that `action` throws. The test fails if it throws none.
template <class Exception>
doctest::String message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  FAIL("nothing was thrown");
  return {};
}

/// `CHECK(text == containing("part"))` shows both when it fails.
doctest::Contains containing(const std::string& part);
doctest::String text(const std::string& whole);

std::string contents_of(const std::filesystem::path& file);
void overwrite(const std::filesystem::path& file, std::string_view bytes);
/// The names in a folder that do not start with a dot, sorted and joined by spaces.
std::string names_in(const std::filesystem::path& folder);
/// The regular files at any depth, sorted.
std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder);

/// While it lives, each sync through the SDK first calls `hook` with the path being synced. The
/// hook returns 0 to let the call through, or the errno with which it is to fail.
class SyncHook final : public sdk::FileSystem {
 public:
  explicit SyncHook(std::function<int(const std::filesystem::path&)> hook)
      : hook_(std::move(hook)) {}

  int sync(const std::filesystem::path& path, int descriptor) override;

 private:
  std::function<int(const std::filesystem::path&)> hook_;
  sdk::FileSystemInUse in_use_{*this};
};

/// A state tree that owns its memory.
class OwnedState {
 public:
  explicit OwnedState(std::string_view run_id = "this-run");
  OwnedState(const OwnedState&) = delete;
  OwnedState& operator=(const OwnedState&) = delete;

  /// Returns the elements, which may be changed in place.
  std::string& add(StatePath path, DType dtype, const Shape& shape, std::string elements);

  StateTree tree;

 private:
  std::deque<std::string> memory_;
};

/// The bytes of a slice, or of the whole array.
std::string read_array(CheckpointReader& reader, const StatePath& path,
                       const std::optional<Slice>& slice = std::nullopt);

/// Drives a checkpointer as the training loop does, with one array that depends on the step.
class ToyRun {
 public:
  static constexpr double began = 1000;
  static inline const StatePath weight{"model", "weight"};
  static std::string weight_at(int64_t step);

  /// Claims the run folder, and starts from the checkpoint of `restored` or from the beginning.
  ToyRun(Checkpointer& checkpointer, const std::filesystem::path& run_dir,
         std::optional<int64_t> restored = std::nullopt, std::string_view run_id = "this-run");
  ToyRun(const ToyRun&) = delete;
  ToyRun& operator=(const ToyRun&) = delete;
  ~ToyRun();

  /// Waits until the state may change, and makes it that of `step`.
  void advance_to(int64_t step);
  /// Begins to save the state as it is.
  void begin_save();
  /// The outcome of the one save that has been begun.
  SaveOutcome finish_save();
  SaveOutcome save_at(int64_t step);

  /// The elements of `weight`.
  std::string& elements() { return *elements_; }
  StateTree& tree() { return state_.tree; }

  /// Those that it saves to.
  TierSet tiers = 1;

 private:
  Checkpointer* checkpointer_;
  OwnedState state_;
  std::string* elements_;
  int64_t step_ = 0;
};

}  // namespace trainer::testing
