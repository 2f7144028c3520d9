// The defaults that depend on whether the data holds examples, such as chats, and how long they
// are.
#pragma once

#include <cstdint>

#include <trainer/api/data.h>

#include "config/configuration.h"

namespace trainer {

/// The origin of a `data.sequence_length` that a checkpoint has given. It is only a default, so a
/// long example may raise it.
constexpr const char* origin_of_inherited_length = "the model's checkpoint";

/// Raises the default of `data.sequence_length` to hold the longest example. In a fine-tune on
/// examples it also resolves the run's end and its evaluations, and returns true.
bool resolve_example_defaults(Configuration& configuration, ExampleSource& source,
                              const DataSetup& setup, int context_workers, bool trains);

/// Gives a short fine-tune about twenty lines of log.
void resolve_log_period(Options& log, int64_t steps);

}  // namespace trainer
