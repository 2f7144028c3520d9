// The sources in this folder are built into the tests of each checkpoint plugin, which defines
// these.
#pragma once

#include <string>
#include <vector>

namespace trainer::testing {

/// The plugin's checkpointer that has a local tier.
std::string emergency_checkpointer();
/// Options, as TOML, for each way in which it writes files.
std::vector<std::string> ways_of_writing();

}  // namespace trainer::testing
