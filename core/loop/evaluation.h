// Runs the model over the validation set.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <trainer/api/data.h>

#include "assembly/assembly.h"
#include "observe/events.h"

namespace trainer {

/// Evaluates the sequences that `[eval]` chooses, and returns the `eval` event of `step`. Every
/// target counts alike, whichever batch holds it. Returns nothing if `interrupted`, which all
/// workers call together between micro-batches.
std::optional<Event> evaluate(const Assembly& assembly, const Dataset& validation_set, int64_t step,
                              const std::function<bool()>& interrupted);

}  // namespace trainer
