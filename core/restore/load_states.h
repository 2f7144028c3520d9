// Parts of the state from a checkpoint of any origin, which need not fit exactly.
#pragma once

#include <set>
#include <string>

#include "loop/assembly.h"
#include "restore/fill_state.h"
#include "restore/found_checkpoint.h"

namespace trainer {

/// Fills the arrays and components under `roots`, with reals in whatever type they are stored, and
/// gives all other arrays their initial values. An array of another shape is refused, and if
/// `strict` so is one that either side lacks, with `remedy`. Every worker calls it.
FillReport load_states(Assembly& assembly, FoundCheckpoint& checkpoint,
                       const std::set<std::string>& roots, bool strict, std::string_view remedy);

}  // namespace trainer
