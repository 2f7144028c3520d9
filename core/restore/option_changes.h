#pragma once

#include <string>
#include <vector>

#include "config/configuration.h"
#include "plan/run_length.h"
#include "restore/resume.h"

namespace trainer {

/// Throws a Refusal if the run may not go on from `saved` with these options and data. Otherwise
/// returns the changes, in words.
std::vector<std::string> check_changes(const SavedRun& saved, Configuration& configuration,
                                       const RunLength& length,
                                       const std::string& data_fingerprint);

}  // namespace trainer
