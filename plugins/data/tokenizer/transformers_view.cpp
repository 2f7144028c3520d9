#include "transformers_view.h"

#include <cstdlib>
#include <set>
#include <utility>

#include <trainer/sdk/model/tokenizer_class.h>

#include "pipeline/pattern.h"

namespace trainer::data::tokenizing {
namespace {

using nlohmann::json;

/// Returns the class's own special tokens. A class that does not suit the vocabulary is not
/// followed.
json rebuild_for_class(const ModelFolder& folder, const Model& model, json& description) {
  const std::string name = class_that_loads(folder);
  const json& config = folder.settings("tokenizer_config.json");
  json byte_level{{"type", "ByteLevel"},
                  {"add_prefix_space", member_or(config, "add_prefix_space", false)}};
  const std::string end = "<|endoftext|>";

  if (!description["model"].contains("merges")) {
    return json::object();
  }
  if (name == "LlamaTokenizer" && !model.is_byte_level()) {
    description["normalizer"] = nullptr;
    description["pre_tokenizer"] = llama_pre_tokenizer(config);
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  }
  if (name == "GPT2Tokenizer" && model.is_byte_level()) {
    description["normalizer"] = nullptr;
    description["pre_tokenizer"] = byte_level;
    return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  }
  if (name == "Qwen2Tokenizer" && model.is_byte_level()) {
    const json split{
        {"type", "Split"}, {"pattern", {{"Regex", Pattern::qwen2}}}, {"behavior", "Isolated"}};
    byte_level["use_regex"] = false;
    description["normalizer"] = {{"type", "NFC"}};
    description["pre_tokenizer"] = {{"type", "Sequence"},
                                    {"pretokenizers", json::array({split, byte_level})}};
    return {{"pad_token", end}, {"eos_token", end}, {"unk_token", end}};
  }
  return json::object();
}

/// The other files may have added tokens that tokenizer.json lacks, or other flags for them.
void add_tokens_of_settings(const ModelFolder& folder, const json& special_tokens, json& added) {
  std::set<std::string> known;
  for (const json& token : added) {
    known.insert(content_of(token));
  }
  const json& config = folder.settings("tokenizer_config.json");
  std::map<int64_t, json> by_id;
  for (const auto& entry : member(config, "added_tokens_decoder").items()) {
    by_id[std::strtoll(entry.key().c_str(), nullptr, 10)] = entry.value();
  }
  if (!config.contains("added_tokens_decoder")) {
    for (const auto& entry : folder.settings("added_tokens.json").items()) {
      if (!known.contains(entry.key())) {
        by_id[entry.value().get<int64_t>()] = {{"content", entry.key()}};
      }
    }
  }
  for (const auto& [id, token] : by_id) {
    known.insert(content_of(token));
    added.push_back(token);
  }

  const auto add_special = [&](const json& token) {
    if (!content_of(token).empty() && known.insert(content_of(token)).second) {
      added.push_back(token.is_object() ? token : json{{"content", token}, {"special", true}});
    }
  };
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                          "cls_token", "mask_token"}) {
    add_special(member(special_tokens, key));
  }
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    for (const json& token : member(config, key)) {
      add_special(token);
    }
  }
}

}  // namespace

std::string class_that_loads(const ModelFolder& folder) {
  const json& config = folder.settings("config.json");
  const auto family = member_or<std::string>(config, "model_type", "");
  if (sdk::ignores_tokenizer_class(family)) {
    return "";
  }
  if (family == "qwen2") {
    return "Qwen2Tokenizer";
  }
  const std::string usual = family == "gpt2"                             ? "GPT2Tokenizer"
                            : family == "qwen3" || family == "qwen3_moe" ? "Qwen2Tokenizer"
                            : family.starts_with("gemma")                ? "GemmaTokenizer"
                                                                         : "";
  const std::string name = member_or(folder.settings("tokenizer_config.json"), "tokenizer_class",
                                     member_or(config, "tokenizer_class", usual));
  return name.ends_with("Fast") ? name.substr(0, name.size() - 4) : name;
}

json llama_pre_tokenizer(const json& settings) {
  const char* scheme = !member_or(settings, "add_prefix_space", true) ? "never"
                       : member_or(settings, "legacy", false)         ? "always"
                                                                      : "first";
  return {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
}

TransformersView as_transformers_loads(const ModelFolder& folder, json description,
                                       const Model& model) {
  json special_tokens = rebuild_for_class(folder, model, description);
  special_tokens.update(folder.special_tokens());
  add_tokens_of_settings(folder, special_tokens, description["added_tokens"]);

  TransformersView view;
  view.description = std::move(description);
  for (const auto& entry : special_tokens.items()) {
    if (!entry.value().is_null()) {
      view.special_tokens[entry.key()] = content_of(entry.value());
    }
  }
  return view;
}

}  // namespace trainer::data::tokenizing
