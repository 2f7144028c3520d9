// The settings that a new run inherits from the checkpoint that `run.init_from` names.
#pragma once

#include <trainer/api/published_models.h>

#include "config/configuration.h"
#include "settings/begun_run.h"

namespace trainer {

/// Returns `settings`, preceded by what that checkpoint says of its model and its tokenizer, and
/// with paths in place of hub names. `need` is how much of that model the command reads.
Settings with_inherited_model(const Settings& settings, const BegunRun& begun, Catalog& catalog,
                              ModelHub::Need need);

/// Refuses options that only make sense with `run.init_from`.
void check_init_options(Configuration& configuration);
/// Refuses to train the model of `run.init_from` at the default learning rate.
void require_learning_rate(Configuration& configuration);

}  // namespace trainer
