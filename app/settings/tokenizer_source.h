// The tokenizer follows the model: out of a checkpoint, a hub's cache, or a run's own copy.
#pragma once

#include <filesystem>
#include <optional>

#include "config/settings.h"
#include "restore/checkpoint_finder.h"

namespace trainer {

constexpr const char* tokenizer_key = "data.tokenizer";

/// `data.tokenizer`, and the options that say how it is used.
Settings tokenizer_settings(const Settings& settings);
Settings without_tokenizer(Settings settings);

/// Whether `data.tokenizer` is set, and not to `auto`.
bool tells_tokenizer(const Settings& settings);

/// Returns nothing unless `data.tokenizer` is a path.
std::optional<std::filesystem::path> tokenizer_path(const Settings& settings);

/// Whether `data.tokenizer` is a path at which there is nothing.
bool is_tokenizer_gone(const Settings& settings);

/// How the files at `data.tokenizer` compare with a run's copy.
/// A copy is `amended` if tokens were added to it, and then cannot be compared.
enum class Original { same, changed, gone, amended };
/// Also returns `same` if there is no copy, or no path.
Original compare_with_copy(const Settings& settings, const std::filesystem::path& run_dir);

/// If `data.tokenizer` is a path and the run has a copy, sets it to that, and returns true.
bool use_tokenizer_copy(Settings& settings, const std::filesystem::path& run_dir);
/// The same for the copy beside the checkpoints, if their folder is a URL.
void use_tokenizer_in_bucket(Settings& settings, const std::string& checkpoints);

/// The checkpoint's settings, with its run's copy of the tokenizer if that can be found, since the
/// original may have changed.
Settings settings_with_own_tokenizer(FoundCheckpoint& checkpoint);

/// Lets `data.tokenizer` be the name of a published model. Throws a Refusal if that is not here.
void resolve_tokenizer_name(Settings& settings, CheckpointFinder& finder);

/// Makes what `theirs` says of its tokenizer the default in `mine`, and the meaning of `auto`.
void inherit_tokenizer(const Settings& theirs, Settings& mine);

/// Throws a Refusal if text would reach a checkpoint's model as bytes, because no tokenizer is
/// named, although the model has a larger vocabulary.
void require_told_tokenizer(const Settings& settings);

}  // namespace trainer
