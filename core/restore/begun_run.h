// The run that a command goes on with, as its last start recorded it.
#pragma once

#include <filesystem>

#include "config/configuration.h"

namespace trainer {

struct BegunRun {
  /// `file` is the command's configuration file, or empty. Changes nothing.
  BegunRun(const Settings& stated, const std::filesystem::path& file, Catalog& catalog);

  /// Empty if the folder holds no run.
  std::filesystem::path dir;
  /// The resolved configuration of its last start, with the paths as they are now.
  Settings recorded;
  /// It has saved, and this start is to go on from there.
  bool resumes = false;
};

/// A record's paths are absolute. Those that have moved along with the run's folder, which is now
/// `run_dir`, get their new place. The recorded `run.dir` stays.
Settings with_moved_paths(Settings recorded, const std::filesystem::path& run_dir);

}  // namespace trainer
