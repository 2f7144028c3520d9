// Checks the options of a resumed run against those that its checkpoint recorded.
#pragma once

#include <string>
#include <vector>

#include "config/configuration.h"
#include "plan/run_length.h"
#include "restore/resume.h"

namespace trainer {

/// Begins the origin of an option that a resume does not state, and so keeps from the run's record.
constexpr std::string_view kept_origin = "kept from the run's last start";
inline bool is_kept(const std::string& origin) {
  return origin.starts_with(kept_origin);
}

struct AcceptedChanges {
  /// Each line describes a change in words.
  std::vector<std::string> lines;
  /// The steps so far would not come out the same if they were taken again now.
  bool alter_the_past = false;
};

/// Throws a Refusal if the run may not resume from `saved` with these options and data.
AcceptedChanges check_changes(const SavedRun& saved, Configuration& configuration,
                              const RunLength& length, const std::string& data_fingerprint);

}  // namespace trainer
