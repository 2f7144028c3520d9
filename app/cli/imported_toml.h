#pragma once

#include <string>

#include <trainer/api/config_import.h>

namespace trainer {

/// A configuration file, whose comments hold all that is no option. `source` is what it was made
/// of.
std::string to_toml(const ImportedConfig& imported, const std::string& source);

}  // namespace trainer
