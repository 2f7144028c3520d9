// A tokenizer that no tokenizer.json describes yet is first given one in memory. Whoever later
// reads that file, be it `trainer` or `transformers`, then has the same tokenizer.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "model_folder.h"
#include "pipeline/model.h"

namespace trainer::data::tokenizing {

/// A tokenizer.json, as its text and as the tree of all but its tables.
struct TokenizerFile {
  std::string text;
  nlohmann::json description;

  /// Changes a member in both, and leaves the rest of the text as it is.
  void set(const std::string& key, nlohmann::json value);
};

/// Makes the file list each added token of the folder's settings, and then these special ones. The
/// settings get them too, if they have such a list.
void list_added_tokens(TokenizerFile& file, ModelFolder& folder,
                       const std::shared_ptr<const Model>& model,
                       std::span<const std::string> special_tokens);

/// Makes the file put the tokens around a text that `add_bos_token` and `add_eos_token` ask for.
/// They must be among its added tokens.
void state_post_processor(TokenizerFile& file, const ModelFolder& folder);

}  // namespace trainer::data::tokenizing
