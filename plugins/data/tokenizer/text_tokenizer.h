// What the data source needs of a tokenizer, beyond what the host does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/options.h>
#include <trainer/api/tokenizer_files.h>

namespace trainer::data {

using TokenId = uint32_t;

/// A whole document, with the tokens that open and end it.
struct Example {
  std::vector<TokenId> tokens;
  /// For each token, whether the model learns to give it.
  std::vector<bool> trained;
};

/// Any number of threads may call at once.
class TextTokenizer : public Tokenizer, public TokenizerFiles {
 public:
  enum class Place { start, after_cut };

  /// Appends the tokens of `text` and no others.
  virtual void append(std::string_view text, Place place, std::vector<TokenId>& tokens) const = 0;
  /// A late offset at which `text` may be cut without changing a token, whatever follows it; 0 if
  /// there is none.
  virtual size_t last_cut(std::string_view text) const = 0;

  /// The tokens before each document's text, and the one after it.
  virtual std::span<const TokenId> opening() const = 0;
  virtual std::optional<TokenId> closing() const = 0;

  /// Trained on the completion and the closing token.
  virtual Example completion(std::string_view prompt, std::string_view completion) const = 0;
  /// Trained on each answer and the token that ends it. Throws a Refusal, with the cause alone, for
  /// messages that the chat format cannot express, or if there is no chat format.
  virtual Example conversation(std::span<const Message> messages) const = 0;

  /// Changes when the ids of some text might.
  virtual std::string text_digest() const = 0;
  /// Changes when those of some conversation might.
  virtual std::string chat_digest() const = 0;
};

/// `tokenizer`, `add_tokens`, `end_token`, and the table `chat`.
void declare_tokenizer_options(Options& options);
/// Resolves `tokenizer`.
std::unique_ptr<TextTokenizer> make_tokenizer(Options& options);

}  // namespace trainer::data
