// Chooses the files of a data set on the Hub, and downloads those alone.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "selection.h"

namespace trainer::data {

/// The paths are in the cache.
struct HubFiles {
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> validation;
  std::vector<LeftOut> left_out;
  /// The entry is the name of its one file.
  bool is_named = false;
};

/// `entry` is one of the selection's. Throws a Refusal that lists the choices if it leaves one
/// open.
HubFiles fetch_data_set(const std::string& entry, const Selection& selection);

}  // namespace trainer::data
