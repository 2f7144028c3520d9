// Options that take the name of a published model in place of a path.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "config/settings.h"
#include "restore/checkpoint_finder.h"
#include "settings/begun_run.h"

namespace trainer {

/// Resolves the setting's value as the host does for an option that is a path.
std::filesystem::path path_in(const Setting& setting);

/// If `key` is the name of a model and of no path, sets it to this machine's copy of that model,
/// and downloads what is needed of it. A run that resumes keeps the revision that it has recorded,
/// and downloads nothing, though the cache has moved on or is gone.
void resolve_hub_name(Settings& settings, std::string_view key, CheckpointFinder& finder,
                      ModelHub::Need need, const BegunRun* begun = nullptr);

/// Returns advice to append to a message if `key` is still such a name, and otherwise "".
std::string hub_advice(const Settings& settings, std::string_view key, CheckpointFinder& finder);

}  // namespace trainer
