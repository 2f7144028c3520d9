// A tokenizer as its files define it, before the user's options apply.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "encoding.h"

namespace trainer::data::tokenizing {

struct ChatTemplate {
  std::string text;
  /// For messages: "the chat template in tokenizer_config.json".
  std::string name;
  /// `bos_token` and its like.
  std::map<std::string, std::string> variables;
};

struct Definition {
  std::shared_ptr<const Encoding> for_text;
  /// Has every token of `for_text`.
  std::shared_ptr<const Encoding> for_chats;
  /// Any text that changes when the ids of that encoding do; it is hashed into the digests.
  std::string text_identity;
  std::string chat_identity;

  std::vector<TokenId> opening;
  std::optional<TokenId> closing;
  std::vector<TokenId> end_tokens;
  /// Its text is empty if there is none.
  ChatTemplate chat_template;
  std::vector<std::filesystem::path> files;
  /// Those that describe it, if `files` are of another format or lack its added tokens.
  TokenizerFiles::Texts rewritten_files;
  bool adds_tokens = false;
};

/// Each byte is a token, and NUL ends a document.
Definition define_bytes();

/// From a model's folder or its tokenizer's file, with these special tokens added. Throws an Error
/// with the cause.
Definition read_definition(const std::filesystem::path& path, std::span<const std::string> added);

}  // namespace trainer::data::tokenizing
