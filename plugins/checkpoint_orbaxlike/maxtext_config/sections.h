// The parts of the import of a MaxText configuration. Their fallbacks are MaxText's defaults, for
// when base.yml is missing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <trainer/sdk/import/config_translation.h>

namespace trainer::orbax::maxtext_config {

using Translation = sdk::ConfigTranslation;

/// `trainer config import`. Nothing if the file is not MaxText's.
std::optional<ImportedConfig> import_yaml(const ImportRequest& request);

void translate_checkpoints(Translation& keys);
void translate_model(Translation& keys);
/// For the blocks that have experts, once the rest of the model is translated.
void translate_experts(Translation& keys, const std::string& block);
void translate_optimizer(Translation& keys);
void translate_schedule(Translation& keys);
void translate_precision(Translation& keys);
void translate_data(Translation& keys);
void translate_batch(Translation& keys, std::optional<int64_t> devices);
void translate_mesh(Translation& keys, std::optional<int64_t> devices);
/// Translates the run's folder and what it starts from. Returns the steps that MaxText's run has
/// saved.
int64_t translate_start(Translation& keys);
void translate_observers(Translation& keys, int64_t steps_done);

// These two come last, since their globs would match the keys of other parts.
void refuse_lacking_features(Translation& keys);
void pass_over_idle_keys(Translation& keys);

}  // namespace trainer::orbax::maxtext_config
