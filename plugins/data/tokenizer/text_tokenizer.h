// What the data source needs of a tokenizer, beyond what the host does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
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
  /// How much each token counts in the loss. Empty if that is 1 for all that are trained.
  std::vector<float> weights;

  /// Sets both, from a weight for each token.
  void set_weights(std::vector<float> all);
};

struct Conversation;
using KeyNames = std::set<std::string>;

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

  /// A document, or with less of `opens` and `closes` a part of one. Here and in examples, a text
  /// that has its opening or its closing already does not get it twice.
  virtual std::vector<TokenId> document(std::string_view text, bool opens, bool closes) const = 0;
  /// `text` without the closing token and the white space after it, if that is how it ends.
  virtual std::string_view without_closing(std::string_view text) const = 0;
  /// Trained on the completion and the closing token.
  virtual Example completion(std::string_view prompt, std::string_view completion) const = 0;
  /// Trained on each answer and the token that ends it. Throws a Refusal, with the cause alone, for
  /// messages that the chat format cannot express, or if there is no chat format. `unused` gets the
  /// keys that the template does not read.
  virtual Example conversation(Conversation chat, KeyNames& unused) const = 0;
  Example conversation(std::span<const Message> messages) const;
  /// The tokens of the messages, followed by those that open an answer.
  virtual std::vector<TokenId> chat_prompt(Conversation chat, KeyNames& unused) const = 0;
  virtual bool has_chat_format() const = 0;

  /// Changes when the ids of some text might.
  virtual std::string text_digest() const = 0;
  /// Changes when those of some conversation might, apart from `data.chat.date`.
  virtual std::string chat_digest() const = 0;
};

/// `tokenizer`, `add_tokens`, `end_token`, `records`, and the table `chat`.
void declare_tokenizer_options(Options& options);
/// Resolves `tokenizer`, and sets `chat.date` if the template needs one.
std::unique_ptr<TextTokenizer> make_tokenizer(Options& options);

}  // namespace trainer::data
