// The files that Orbax expects in a step beside its tree. No value of the state depends on them.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string_view>

namespace trainer::orbax {

constexpr std::string_view our_item = "items";
constexpr std::string_view step_metadata_file = "_CHECKPOINT_METADATA";
/// In the step and in its item. Orbax looks for it only on an object store, which has no rename.
constexpr std::string_view commit_file = "commit_success.txt";

/// For a step whose tree has been written.
void write_bookkeeping(const std::filesystem::path& step,
                       std::chrono::system_clock::time_point began);

/// Names a damaged file in a warning, if the step is one of ours. That is no Damage: passing over
/// the step would lose sound state.
void check_bookkeeping(const std::filesystem::path& step);

/// In Unix seconds, if it can be read.
std::optional<double> commit_time(const std::filesystem::path& step);

}  // namespace trainer::orbax
