// Writes a configuration that was imported from another trainer as TOML.
#pragma once

#include <string>

#include <trainer/api/config_import.h>

namespace trainer {

/// The text of a configuration file. Notes and ignored keys become comments. `source` names the
/// imported file.
std::string to_toml(const ImportedConfig& imported, const std::string& source);

}  // namespace trainer
