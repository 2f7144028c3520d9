#include "companions.h"

#include <algorithm>
#include <utility>

#include <trainer/api/published_models.h>

#include "exported_model.h"

namespace trainer::hf {
namespace {

Json ids_at(const OptionValues& options, const char* key) {
  Json ids = Json::array();
  if (const auto found = options.find(key); found != options.end()) {
    for (const Value& id : found->second.list()) {
      ids.push_back(id.integer());
    }
  }
  return ids;
}

/// An unknown id is null, so that `transformers` does not take the family's default for it.
Json token_ids(const Json& stated, const OptionValues& options) {
  Json ids{{"pad_token_id", member(stated, "pad_token_id")}};
  for (const auto& [field, key] : {std::pair("bos_token_id", ModelExporter::opening_tokens),
                                   std::pair("eos_token_id", ModelExporter::end_tokens)}) {
    const Json ours = ids_at(options, key);
    const bool is_replaced =
        std::string_view(field) == "eos_token_id" && options.contains("data.end_token");
    ids[field] = ours.empty() || (!member(stated, field).is_null() && !is_replaced)
                     ? member(stated, field)
                     : ours.front();
  }
  return ids;
}

/// Makes `transformers` stop generating at the same tokens as `trainer generate`.
Json generation_config(Json stated, const Json& ids, const OptionValues& options) {
  for (const auto& [field, id] : ids.items()) {
    if (member(stated, field).is_null() && !id.is_null()) {
      stated[field] = id;
    }
  }
  for (const Json& id : ids_at(options, ModelExporter::end_tokens)) {
    Json& ends = stated["eos_token_id"];
    if (std::count(ends.begin(), ends.end(), id) == 0) {
      ends = ends.is_array() ? ends : Json::array({ends});
      ends.push_back(id);
    }
  }
  stated.erase("_from_model_config");
  return stated;
}

}  // namespace

FileContents companions_of(const ExportedModel& model, std::optional<DType> dtype) {
  const OptionValues& options = model.options;
  const ExportedTokenizer& tokenizer = model.tokenizer;
  const Json ids = token_ids(
      text_config_in(tokenizer.is_known() ? tokenizer.config() : model.source_config), options);
  Json fields = ids;
  if (dtype) {
    fields["dtype"] = fields["torch_dtype"] = name_of(*dtype);
  }
  Json config = model.config_with(fields);
  if (!dtype) {
    config["model_type"] = "";  // So that the tokenizer's settings count on no family's defaults.
  }

  FileContents files = tokenizer.files(config);
  Json generation = generation_config(tokenizer.generation(), ids, options);
  if (generation.contains("max_length") &&
      generation["max_length"] == context_in(tokenizer.config())) {
    generation["max_length"] = context_in(config);
  }
  files[generation_file] = text_of(generation);
  if (dtype) {
    files[config_file] = text_of(config);
  }
  for (const char* name : processor_files) {
    if (model.naming.is_multimodal && model.source && model.source->has(name)) {
      files[name] = model.source->bytes(name);
    }
  }
  return files;
}

}  // namespace trainer::hf
