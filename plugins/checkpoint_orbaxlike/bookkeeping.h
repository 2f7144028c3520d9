// The files that Orbax expects in a step beside its tree. No value of the state depends on them.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string_view>

namespace trainer::orbax {

constexpr std::string_view our_item = "items";
constexpr std::string_view step_metadata_file = "_CHECKPOINT_METADATA";
/// It lies in the step and in its item. Orbax looks for it only on object stores, which cannot
/// rename.
constexpr std::string_view commit_file = "commit_success.txt";

/// Writes those files into a step whose tree has been written.
void write_bookkeeping(const std::filesystem::path& step,
                       std::chrono::system_clock::time_point began);

/// Warns of a damaged file, if we wrote the step. It throws no Damage, since skipping the step
/// would lose sound state.
void check_bookkeeping(const std::filesystem::path& step);

/// When the step was committed, in Unix seconds, if that can be read.
std::optional<double> commit_time(const std::filesystem::path& step);

}  // namespace trainer::orbax
