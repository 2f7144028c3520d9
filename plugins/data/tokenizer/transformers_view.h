// `transformers` 5 keeps only the vocabulary and the merges of some tokenizers, and builds the rest
// from their class. A chat has to follow it, to get the ids of `apply_chat_template`.
#pragma once

#include <map>
#include <string>

#include "bpe/model.h"
#include "model_folder.h"

namespace trainer::data::tokenizing {

struct TransformersView {
  /// In the form of tokenizer.json.
  nlohmann::json description;
  /// What a chat template sees as `bos_token` and its like.
  std::map<std::string, std::string> special_tokens;
};

TransformersView as_transformers_loads(const ModelFolder& folder, nlohmann::json description,
                                       const BpeModel& model);

}  // namespace trainer::data::tokenizing
