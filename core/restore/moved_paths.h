// Follows the paths in a recorded configuration when the run has moved.
#pragma once

#include <filesystem>

#include "config/settings.h"

namespace trainer {

/// A record's paths are absolute. Those that have moved along with the run's folder, which is now
/// `run_dir`, get their new place. The recorded `run.dir` stays.
Settings with_moved_paths(Settings recorded, const std::filesystem::path& run_dir);

}  // namespace trainer
