// Components with which the tests look into a run, or harm it.
#include <trainer/api/plugin.h>

#include "cramped_backend.h"
#include "freezer.h"
#include "plain_model.h"
#include "recorder.h"
#include "saboteur.h"
#include "scripted_data.h"
#include "whole_optimizer.h"

TRAINER_PLUGIN(registry) {
  using namespace trainer::probes;
  registry.add<CrampedBackend>("cramped", "Has little memory");
  registry.add<ScriptedData>("scripted", "Rows with chosen numbers of targets");
  registry.add<PlainModel>("plain", "A model in plain ATen");
  registry.add<WholeOptimizer>("whole", "Needs whole tensors");
  registry.add<Freezer>("freezer", "Freezes parameters");
  registry.add<Recorder>("recorder", "Writes weights and gradients to files");
  registry.add<Saboteur>("saboteur", "Injects NaNs and signals");
}
