// Reads what a run's folder says of the run so far.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "observe/goodput.h"
#include "report/curve.h"
#include "report/timeline.h"

namespace trainer::report {

/// The key is the name of the event's field.
using Curves = std::map<std::string, Curve, std::less<>>;
/// Each value as TOML, by key.
using OptionTexts = std::map<std::string, std::string>;

struct RunHistory {
  Curves training;
  Curves evaluation;
  Timeline timeline;
  Goodput goodput;
  std::optional<double> parameters;
  /// This is empty if the options cannot be read.
  std::optional<OptionTexts> options;
};

/// Takes no lock and writes nothing. Either file may be missing.
RunHistory read_history(const std::filesystem::path& metrics_file,
                        const std::filesystem::path& config_file);

}  // namespace trainer::report
