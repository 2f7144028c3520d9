#include "settings/objective_models.h"

#include "assembly/auto_options.h"
#include "config/setting_filter.h"
#include "settings/hub_names.h"
#include "settings/inherited_transforms.h"
#include "settings/tokenizer_source.h"

namespace trainer {

void resolve_objective_models(Settings& settings, CheckpointFinder& finder, ModelHub::Need need,
                              const BegunRun* begun) {
  for (const char* key : {"objective.teacher", "objective.reference"}) {
    resolve_hub_name(settings, key, finder, need, begun);
  }
}

std::function<Settings(FoundCheckpoint&)> settings_to_run(Catalog& catalog) {
  return [&catalog](FoundCheckpoint& checkpoint) {
    const Settings stored = settings_with_own_tokenizer(checkpoint);
    Settings settings = settings_under(stored, {"model.", tokenizer_key, "data.add_tokens"}) +
                        stored_transforms(stored, catalog);
    if (const std::string packing = checkpoint.packing_of_base(); !packing.empty()) {
      settings.push_back(
          {.key = "precision.frozen_dtype", .value = packing, .origin = origin_of_frozen_dtype});
    }
    return settings;
  };
}

}  // namespace trainer
