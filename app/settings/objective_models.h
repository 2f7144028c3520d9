// The settings of an objective's teacher and reference model.
#pragma once

#include <functional>

#include "restore/checkpoint_finder.h"
#include "settings/begun_run.h"

namespace trainer {

/// Lets `objective.teacher` and `objective.reference` be names on a hub.
void resolve_objective_models(Settings& settings, CheckpointFinder& finder, ModelHub::Need need,
                              const BegunRun* begun);

/// The result gives the settings of a checkpoint's model, transforms, tokenizer and weight format.
std::function<Settings(FoundCheckpoint&)> settings_to_run(Catalog& catalog);

}  // namespace trainer
