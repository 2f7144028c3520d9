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

}  // namespace trainer
