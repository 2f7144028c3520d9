// `run.init_from`: a new run that begins with parts of another checkpoint's state.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>

#include "assembly/assembly.h"
#include "config/configuration.h"
#include "restore/load_states.h"
#include "state/run_state.h"

namespace trainer {

/// Whether `run.init_from` names what it did before, which may have moved.
bool is_same_source(const std::filesystem::path& before, const std::filesystem::path& now);

struct Initialisation {
  std::filesystem::path checkpoint;
  /// The roots of the state that were taken.
  std::set<std::string> states;
  LoadReport loaded;
};

/// Lets the transforms ask which tokens the source has never learned, when they are declared. Only
/// then is `training` called.
void offer_untrained_tokens(Assembly& assembly, Catalog& catalog,
                            std::function<const Dataset&()> training);

/// Fills the state and the record's progress. Every worker calls it.
Initialisation initialise_from_checkpoint(Assembly& assembly, RunRecord& record, Catalog& catalog);

}  // namespace trainer
