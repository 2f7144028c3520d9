#include "exported_model.h"

#include <algorithm>
#include <format>
#include <iterator>

#include <trainer/api/log.h>

#include "peft.h"
#include "reader.h"

namespace trainer::hf {

ExportedModel::ExportedModel(const OptionValues& its_options, Names names,
                             const sdk::ReadLimits& limits)
    : options(its_options), decoder(spec_to_export(options)), tokenizer(options) {
  find_source();
  // The tokenizer's folder is usually the model that was fine-tuned, or a run's copy of its files.
  const Json origin = source ? source_config : tokenizer.config();
  take_layer_types(origin);
  written = config_for(decoder, options, origin);
  naming = Naming::of(written.config);
  if (source && family_of(source_config) == family_of(written.config)) {
    carry_the_rest(limits);
  }
  if (names == Names::in_memory) {
    // Of a multimodal Qwen3.5, the class that `peft` loads for our task is the language model
    // alone.
    const Json whole = config_with(Json::object());
    const bool is_multimodal_still = naming.is_multimodal;
    const bool is_qwen = whole.value("model_type", "").starts_with("qwen3_5");
    naming = Naming::of(is_qwen ? written.config : whole);
    naming.is_multimodal = is_multimodal_still;
  }
  if (const std::string began = text_option(options, "run.init_from");
      is_multimodal(origin) && !naming.is_multimodal && (source || !sdk::is_present(began))) {
    log::warning(std::format(
        "only the language model is exported, since the rest was to come from {}, which is gone; "
        "to export the whole, put the multimodal model or a link to it there",
        began));
  }
}

void ExportedModel::find_source() {
  const ModelFolder began(text_option(options, "run.init_from"));
  try {
    if (!began.path().empty()) {
      const ModelFolder folder(began.has(adapter_config_file) ? base_of(began) : began.path());
      source_config = folder.object(config_file);
      source = source_config.empty() ? std::nullopt : std::optional(folder);
    }
  } catch (const Error& error) {
    log::debug(error.what());
  }
}

// Release 0.1.0 kept all sequences within the window, and did not record which layers have it.
void ExportedModel::take_layer_types(const Json& origin) {
  if (!decoder.sliding_window || options.contains("model.layer_types") ||
      family_of(origin) == nullptr) {
    return;
  }
  try {
    const auto theirs =
        sdk::DecoderSpec::from_options(read_config(origin, config_file), config_file);
    if (theirs.sliding_window == decoder.sliding_window && theirs.layers == decoder.layers &&
        theirs.width == decoder.width && theirs.qkv_bias == decoder.qkv_bias &&
        family_of(origin)->has_key("max_window_layers")) {
      decoder.layer_types = theirs.layer_types;
    }
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());
  }
}

void ExportedModel::carry_the_rest(const sdk::ReadLimits& limits) {
  const bool has_more = is_multimodal(source_config);
  if ((!has_more && !decoder.has_layer(sdk::LayerType::linear_attention)) || !source ||
      !has_all_weights(*source) ||
      read_config(source_config, source->path_of(config_file)).at("model.width") != decoder.width) {
    return;
  }
  source_weights = open_weights(source->path(), limits);
  naming = Naming::of(source_config).as_in(source_weights->arrays());
  std::ranges::copy_if(
      source_weights->arrays(), std::back_inserter(carried),
      [&](const StoredArray& array) { return naming.is_carried(array.path.front()); });
}

Json ExportedModel::config_with(const Json& fields) const {
  Json text = written.config;
  text.update(fields);
  if (!naming.is_multimodal) {
    return text;
  }
  Json whole = source_config;
  for (const auto& [key, value] : fields.items()) {
    if (whole.contains(key)) {
      whole[key] = value;
    }
  }
  text.erase("architectures");
  whole["tie_word_embeddings"] = decoder.tie_embeddings;
  whole["text_config"] = text;
  return whole;
}

double ExportedModel::folded_scale(const std::string& name) const {
  const sdk::Multipliers& scales = written.folded;
  if (name.starts_with("embed_") || (decoder.tie_embeddings && name == "lm_head.weight")) {
    return scales.embeddings;
  }
  // A tied head gets the embeddings' scale too. The final norm undoes that, so the head stays tied.
  if (name.starts_with("norm.")) {
    return decoder.tie_embeddings ? scales.logits / scales.embeddings : scales.logits;
  }
  const char* projection = decoder.latent.query_rank > 0 ? ".q_b_proj." : ".q_proj.";
  const char* last_of_queries = decoder.qk_norm != sdk::QkNorm::none ? ".q_norm." : projection;
  return name.find(last_of_queries) != std::string::npos ? scales.scores.value_or(1) : 1;
}

}  // namespace trainer::hf
