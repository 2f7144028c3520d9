// The run that a command continues, as its last start recorded it.
#pragma once

#include <filesystem>

#include "config/configuration.h"

namespace trainer {

struct BegunRun {
  /// `file` is the command's configuration file, or empty. Changes nothing.
  BegunRun(const Settings& stated, const std::filesystem::path& file, Catalog& catalog);

  /// This is empty if the folder holds no run.
  std::filesystem::path dir;
  /// The resolved configuration of its last start, with the paths as they are now.
  Settings recorded;
  /// The run has saved a checkpoint, and this start will resume from there.
  bool resumes = false;
};

}  // namespace trainer
