#include "download.h"

#include <format>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/hub/environment.h>

#include "companions.h"
#include "config.h"
#include "model_folder.h"
#include "peft.h"
#include "reader.h"

namespace trainer::hf {
namespace {

using Need = ModelHub::Need;

constexpr const char* sentencepiece_model = "tokenizer.model";

/// All but the weights. The files that make a snapshot usable come last.
void fetch_small_files(hub::Snapshot& model) {
  hub::Snapshot::Paths files =
      model.existing({generation_file, "tokenizer_config.json", "special_tokens_map.json",
                      "added_tokens.json", "chat_template.jinja", "chat_template.json",
                      tokenizer_file, config_file, adapter_config_file});
  if (model.existing({tokenizer_file}).empty() && !model.existing({sentencepiece_model}).empty()) {
    files.emplace_back(sentencepiece_model);
  }
  model.fetch(files);
}

/// Returns false if it has no weights in safetensors.
bool fetch_weights(hub::Snapshot& model) {
  const hub::Snapshot::Paths found = model.existing({weights_file, index_file});
  if (found.empty()) {
    return false;
  }
  // A model that would be refused is not worth its gigabytes.
  const ModelFolder folder(model.folder());
  read_config(folder.object(config_file), folder.path_of(config_file));
  if (is_multimodal(folder.object(config_file))) {
    model.fetch(model.existing({processor_files.begin(), processor_files.end()}));
  }
  model.fetch({found.front()});
  model.fetch(weight_files(folder));
  return true;
}

}  // namespace

hub::Snapshot newest_model(const hub::Name& name) {
  return hub::Snapshot::newest(
      name, {config_file, adapter_config_file, tokenizer_file, sentencepiece_model});
}

bool is_usable(const hub::Snapshot& model, Need need) {
  if (need == Need::tokenizer) {
    return model.has_here(tokenizer_file) || model.has_here(sentencepiece_model);
  }
  // An adapter's shapes are only in its weights.
  if (model.has_here(adapter_config_file)) {
    return model.has_here(adapter_weights_file);
  }
  return model.has_here(config_file) &&
         (need == Need::config || has_all_weights(ModelFolder(model.folder())));
}

void complete(hub::Snapshot& model, Need need) {
  const hub::Name& name = model.name();
  const bool was_usable = is_usable(model, need);
  try {
    fetch_small_files(model);
  } catch (const Refusal& refusal) {
    if (!was_usable) {
      throw;
    }
    log::debug(refusal.what());
    if (hub::offline_variable().empty()) {
      log::warning(
          std::format("{} is taken from the Hub cache as it is, since the Hub could not be asked "
                      "for files that it may lack; set HF_HUB_OFFLINE=1 not to ask",
                      name.describe()));
    }
  }
  if (is_usable(model, need)) {
    return;
  }
  if (need == Need::tokenizer) {
    name.refuse("it has neither tokenizer.json nor tokenizer.model; name another tokenizer");
  }
  if (model.has_here(adapter_config_file)) {
    fetch_weights(model);  // A model that lies beside the adapter is its base.
    model.fetch({adapter_weights_file});
  } else if (!model.has_here(config_file)) {
    name.refuse("it has no config.json; name a model in the format of `transformers`");
  } else if (!fetch_weights(model)) {
    name.refuse(std::format(
        "it has no weights in safetensors. Name another revision, or convert it in Python: "
        "transformers.AutoModelForCausalLM.from_pretrained(\"{}\").save_pretrained(FOLDER)",
        name.id));
  }
}

}  // namespace trainer::hf
