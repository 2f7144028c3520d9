// The parts of the import of a Model Zoo configuration. Each reads Model Zoo's keys from `books`,
// and sets our options there.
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

// Call these in this order, since a part may read the options that earlier ones have set.
void translate_run(ConfigTranslation& books, const Sections& sections);
void translate_data(ConfigTranslation& books, const Sections& sections,
                    std::optional<int64_t> devices);
/// Returns enough of a DecoderSpec to name the model's weights.
sdk::DecoderSpec translate_model(ConfigTranslation& books, const Sections& sections);
/// Returns the model's weights, with its adapters.
std::vector<Weight> translate_transforms(ConfigTranslation& books, const Sections& sections,
                                         const sdk::DecoderSpec& spec);
void translate_optimizer(ConfigTranslation& books, const Sections& sections,
                         const std::vector<Weight>& weights);
void translate_schedulers(ConfigTranslation& books, const Sections& sections);

// These also serve the configuration within a checkpoint.

enum class Source { configuration, checkpoint };
/// Translates the options that the shapes of the weights do not show.
void translate_arithmetic(ConfigTranslation& books, const Sections& sections,
                          const sdk::Architecture& arch, int64_t head_dim, Source source);
/// Returns the layers that get adapters.
std::vector<std::string> translate_lora(ConfigTranslation& books, const Sections& sections,
                                        const std::vector<Weight>& weights);

}  // namespace trainer::mdl::modelzoo
