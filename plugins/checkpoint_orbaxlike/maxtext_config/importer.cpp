#include <algorithm>
#include <array>
#include <format>
#include <utility>

#include "sections.h"
#include "sources.h"

namespace trainer::orbax::maxtext_config {
namespace {

bool is_maxtexts(const sdk::ForeignKeys& file) {
  constexpr std::array telltales{"base_config",
                                 "base_emb_dim",
                                 "base_output_directory",
                                 "dataset_type",
                                 "decoder_block",
                                 "learning_rate",
                                 "model_name",
                                 "max_target_length",
                                 "per_device_batch_size",
                                 "run_name",
                                 "steps"};
  constexpr std::array model_zoos{"trainer", "runconfig", "model", "optimizer", "train_input"};
  const Translation keys("", file);
  const auto has = [&](const char* key) { return keys.has(key); };
  return std::ranges::any_of(telltales, has) && std::ranges::none_of(model_zoos, has);
}

}  // namespace

std::optional<ImportedConfig> import_yaml(const ImportRequest& request) {
  if (!is_maxtexts(sdk::read_yaml(request.file))) {
    return std::nullopt;
  }
  Sources sources = read_sources(request);
  Translation keys("MaxText", std::move(sources.keys));
  for (std::string& sentence : sources.notes) {
    keys.note(std::move(sentence));
  }

  // Each part may read the options that those before it have set.
  translate_checkpoints(keys);
  translate_model(keys);
  translate_optimizer(keys);
  translate_schedule(keys);
  translate_precision(keys);
  translate_data(keys);
  translate_batch(keys, request.devices);
  translate_mesh(keys, request.devices);
  const int64_t steps_done = translate_start(keys);
  translate_observers(keys, steps_done);
  refuse_lacking_features(keys);
  pass_over_idle_keys(keys);
  return std::move(keys).finish(std::format("{} cannot be imported", request.file.string()));
}

}  // namespace trainer::orbax::maxtext_config
