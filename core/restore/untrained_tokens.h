// Finds the tokens of a run that the model of `run.init_from` has never learned.
#pragma once

#include <cstdint>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/tensor/transform.h>

#include "assembly/assembly.h"
#include "restore/found_checkpoint.h"

namespace trainer {

/// Implements `TransformSetup::untrained_tokens`. It gives the same on every worker.
std::vector<int64_t> untrained_tokens(FoundCheckpoint& source, const TokenTables& tables,
                                      const Dataset& training, const Assembly& assembly);

}  // namespace trainer
