// Runs the model over the validation set.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <trainer/api/data.h>

#include "assembly/assembly.h"
#include "objective/objective_runner.h"
#include "objective/tasks.h"
#include "observe/events.h"

namespace trainer {

/// Evaluates the sequences that `[eval]` chooses, and returns the `eval` event of `step`. Every
/// target counts alike, whichever batch holds it. Returns nothing if `interrupted`, which all
/// workers call together between micro-batches. `objective` is null if the loss is the model's own,
/// and either the validation set or the tasks may be.
std::optional<Event> evaluate(const Assembly& assembly, ObjectiveRunner* objective,
                              const Dataset* validation_set, const Tasks* tasks, int64_t step,
                              const std::function<bool()>& interrupted);

/// The batches in which an objective gets those sequences.
std::vector<RecordRange> batches_to_evaluate(const Assembly& assembly,
                                             const Dataset& validation_set);

}  // namespace trainer
