// Loads parts of the state from a checkpoint of any origin, which need not fit exactly.
#pragma once

#include <set>
#include <string>

#include "assembly/assembly.h"
#include "restore/found_checkpoint.h"

namespace trainer {

struct LoadReport {
  /// The bytes that this worker read, counted in the types of the state.
  size_t bytes_read = 0;
  /// The arrays under the roots that kept their initial values, as `describe` gives paths.
  std::set<std::string> missing;
};

/// Fills the arrays and components under `roots`, from floats of any stored type, and gives all
/// other arrays their initial values. An array of another shape is refused, unless it has only
/// grown, as with the vocabulary. If `strict`, so is an
/// array that either side lacks, with `remedy`, unless it is in `expected_to_lack`. Every worker
/// calls it.
LoadReport load_states(Assembly& assembly, FoundCheckpoint& checkpoint,
                       const std::set<std::string>& roots, bool strict, std::string_view remedy,
                       const std::set<std::string>& expected_to_lack = {});

}  // namespace trainer
