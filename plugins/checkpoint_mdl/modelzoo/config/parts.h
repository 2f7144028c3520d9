// The parts of the translation. Each reads their keys, and sets our options, in `books`.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <trainer/api/config_import.h>

#include "modelzoo/config/sections.h"
#include "modelzoo/weights.h"

namespace trainer::mdl::modelzoo {

/// Nothing if the file is not Model Zoo's.
std::optional<ImportedConfig> import_params(const ImportRequest& request);

// In this order: a part may look at the options that earlier ones have set.
void translate_run(ConfigTranslation& books, const Sections& sections);
void translate_data(ConfigTranslation& books, const Sections& sections,
                    std::optional<int64_t> devices);
/// Returns the weights that the model has.
std::vector<Weight> translate_model(ConfigTranslation& books, const Sections& sections);
/// Adds the adapters to `weights`.
void translate_transforms(ConfigTranslation& books, const Sections& sections,
                          std::vector<Weight>& weights);
void translate_optimizer(ConfigTranslation& books, const Sections& sections,
                         const std::vector<Weight>& weights);
void translate_schedulers(ConfigTranslation& books, const Sections& sections);

// These also serve the configuration within a checkpoint.

/// What no shape tells.
void translate_arithmetic(ConfigTranslation& books, const Sections& sections, bool is_llama,
                          int64_t head_dim);
/// Returns the layers that get adapters.
std::vector<std::string> translate_lora(ConfigTranslation& books, const Sections& sections,
                                        const std::vector<Weight>& weights);

}  // namespace trainer::mdl::modelzoo
