// An option that a resume does not state keeps the value that the run recorded.
#pragma once

#include <string>
#include <vector>

#include "config/configuration.h"

namespace trainer {

/// `stated`, after those of the `recorded` options that bear on the run's result, its end, or what
/// it saves and keeps. Values that were derived are left out, to be derived again.
Settings with_kept_options(const Settings& stated, const Settings& recorded, Catalog& catalog);

/// Whether the option with this origin comes from `with_kept_options`.
bool is_kept(const std::string& origin);
/// "key = value" for each such option that a resume could also have changed.
std::vector<std::string> describe_kept_options(Configuration& configuration);

}  // namespace trainer
