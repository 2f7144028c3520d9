// Loads a plugin's shared library, and collects the components that it registers.
#pragma once

#include <filesystem>
#include <vector>

#include "loader/catalog.h"
#include "loader/plugin_stamp.h"

namespace trainer {

/// Loads a plugin for the life of the process and calls its entry point. `file` is absolute, and
/// its stamp has been checked. Throws a Refusal, which does not name the file, if that fails or the
/// components are not those of the stamp.
std::vector<ComponentFactory> load_plugin(const std::filesystem::path& file,
                                          const PluginStamp& stamp);

}  // namespace trainer
