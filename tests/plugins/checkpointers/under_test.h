// The sources in this folder are built into the tests of each checkpoint plugin.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/format.h>

namespace trainer::testing {

struct UnderTest {
  std::string checkpointer;
  std::string with_local_tier;
  const sdk::CheckpointFormat* format = nullptr;
  /// Options, as TOML, for each way in which it writes files.
  std::vector<std::string> ways_of_writing;
  /// The files of a checkpoint that hold its elements and its index; empty for the checkpoint
  /// itself.
  std::vector<std::string> vital_files;
  /// Whether a file is the one to which a worker other than rank 0 writes its slices.
  std::function<bool(int, const std::filesystem::path&)> is_data_of;
  /// The ends of the names of the files that three workers sync in a save, one for each phase.
  std::vector<std::string> phases;
  /// A key that it cannot store.
  std::string impossible_key;
  /// Checkpoints that the format's own library wrote.
  std::vector<std::filesystem::path> foreign_samples;

  std::string name_for(int64_t step) const { return format->name_for(step); }
  std::string unfinished_name_for(int64_t step) const {
    return name_for(step) += format->unfinished_suffix();
  }
};

/// Each plugin defines it.
const UnderTest& under_test();

/// As `names_in`, but with each step's usual name shortened to its number, the unfinished suffix to
/// `.unfinished`, and no list of checkpoints.
std::string steps_in(const std::filesystem::path& folder);

}  // namespace trainer::testing
