// What a run's `metrics.jsonl` remembers that its checkpoints may not.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include <trainer/api/checkpointer.h>

namespace trainer {

/// The newest checkpoint that the run has committed and not gone back past; a persistent one if
/// there is any.
std::optional<StoredCheckpoint> last_commit_in(const std::filesystem::path& run_dir);

/// Returns one metric of the evaluations on the latest validation set, by step. Steps that the run
/// has gone back past are left out.
std::map<int64_t, double> evaluations_in(const std::filesystem::path& run_dir,
                                         const std::string& metric);

/// Whether this program wrote the folder's `metrics.jsonl`.
bool has_our_events(const std::filesystem::path& run_dir);

}  // namespace trainer
