// `transformers` 5 keeps only the vocabulary and the merges of some tokenizers, and builds the rest
// from their class. A chat has to follow it, to get the ids of `apply_chat_template`.
#pragma once

#include <map>
#include <string>

#include "model_folder.h"
#include "pipeline/model.h"

namespace trainer::data::tokenizing {

struct TransformersView {
  /// In the form of tokenizer.json.
  nlohmann::json description;
  /// What a chat template sees as `bos_token` and its like.
  std::map<std::string, std::string> special_tokens;
};

/// Without "Fast". Empty if the tokenizer's own file decides.
std::string class_that_loads(const ModelFolder& folder);
nlohmann::json llama_pre_tokenizer(const nlohmann::json& settings);

TransformersView as_transformers_loads(const ModelFolder& folder, nlohmann::json description,
                                       const Model& model);

}  // namespace trainer::data::tokenizing
