#include "text_tokenizer.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/text.h>

#include "chat.h"
#include "chat_options.h"
#include "conversation.h"
#include "definition.h"
#include "json_file.h"

namespace trainer::data {
namespace {

using namespace tokenizing;

/// Rises when a change to this code alters some ids or trained tokens, so that caches are remade.
constexpr int rules_version = 1;

std::string digest_of(const std::vector<std::string>& parts) {
  sdk::Hasher hasher;
  for (const std::string& part : parts) {
    hasher.update(std::format("{} {}:", rules_version, part.size())).update(part);
  }
  return hasher.hex_digest();
}

class DefinedTokenizer final : public TextTokenizer {
 public:
  DefinedTokenizer(Definition definition, ChatSettings settings)
      : definition_(std::move(definition)),
        settings_(std::move(settings)),
        chat_(definition_.chat_template, settings_, definition_.for_chats) {
    if (closing() && definition_.for_chats->is_marker(*closing()) && !settings_.is_basic) {
      closing_text_ = definition_.for_chats->text_of(*closing());
    }
  }

  const Chat& chat() const { return chat_; }

  int64_t vocab_size() const override {
    return static_cast<int64_t>(definition_.for_chats->size());
  }

  std::vector<int64_t> encode(std::string_view text) const override {
    std::vector<TokenId> tokens = definition_.opening;
    append(text, Place::start, tokens);
    return {tokens.begin(), tokens.end()};
  }

  /// A model with a larger vocabulary may give ids that are no tokens; they show as U+FFFD.
  std::string decode(std::span<const int64_t> tokens) const override {
    std::string text;
    for (const int64_t token : tokens) {
      const std::string part = token >= 0 && token < vocab_size()
                                   ? definition_.for_chats->text_of(static_cast<TokenId>(token))
                                   : "";
      text += part.empty() ? "\uFFFD" : part;
    }
    return text;
  }

  std::vector<int64_t> encode_chat(std::span<const Message> messages) const override {
    const std::vector<TokenId> tokens = chat_.prompt(messages);
    return {tokens.begin(), tokens.end()};
  }

  /// That of a document comes first.
  std::vector<int64_t> end_tokens() const override {
    std::vector<int64_t> tokens;
    const auto add = [&tokens](std::optional<TokenId> token) {
      if (token && std::ranges::count(tokens, *token) == 0) {
        tokens.push_back(*token);
      }
    };
    add(closing());
    add(chat_.answer_end());
    std::ranges::for_each(definition_.end_tokens, add);
    return tokens;
  }

  std::vector<std::filesystem::path> files() const override { return definition_.files; }
  Texts amended_files() const override {
    return definition_.adds_tokens ? files_to_export() : Texts();
  }
  Texts files_to_export() const override { return definition_.rewritten_files; }

  Contents contents() const override {
    Texts rewritten = definition_.rewritten_files;
    std::string& definition = rewritten["tokenizer.json"];
    if (definition.empty() && !definition_.files.empty()) {
      definition = read_tokenizer_file(definition_.files.front());
    }
    Texts variables = definition_.chat_template.variables;
    return {std::move(definition), definition_.chat_template.text, variables["bos_token"],
            variables["eos_token"]};
  }

  void append(std::string_view text, Place place, std::vector<TokenId>& tokens) const override {
    definition_.for_text->append(text, place, tokens);
  }
  size_t last_cut(std::string_view text) const override {
    return definition_.for_text->last_cut(text);
  }

  std::span<const TokenId> opening() const override { return definition_.opening; }
  std::optional<TokenId> closing() const override { return definition_.closing; }

  std::vector<TokenId> document(std::string_view text, bool opens, bool closes) const override {
    std::vector<TokenId> tokens;
    append(closes ? without_closing(text) : text, opens ? Place::start : Place::after_cut, tokens);
    if (opens) {
      add_opening(tokens);
    }
    if (closes && closing()) {
      tokens.push_back(*closing());
    }
    return tokens;
  }

  std::string_view without_closing(std::string_view text) const override {
    return closing_text_.empty() ? text : without_final(text, closing_text_);
  }

  Example completion(std::string_view prompt, std::string_view completion) const override {
    const std::string text = std::string(prompt).append(without_closing(completion));
    Example example;
    append(text, Place::start, example.tokens);
    const size_t given =
        TokenCounter(*definition_.for_text, text, example.tokens).at(prompt.size()).before;
    example.trained.resize(given + add_opening(example.tokens), false);
    if (closing()) {
      example.tokens.push_back(*closing());
    }
    example.trained.resize(example.tokens.size(), true);
    return example;
  }

  using TextTokenizer::conversation;
  Example conversation(Conversation chat, KeyNames& unused) const override {
    return chat_.conversation(std::move(chat), unused);
  }

  std::vector<TokenId> chat_prompt(Conversation chat, KeyNames& unused) const override {
    return chat_.prompt(std::move(chat), unused);
  }

  bool has_chat_format() const override { return !definition_.chat_template.text.empty(); }

  std::string text_digest() const override {
    return digest_of({definition_.text_identity, closing() ? std::to_string(*closing()) : ""});
  }

  std::string chat_digest() const override {
    std::vector<std::string> parts{text_digest(), definition_.chat_identity,
                                   definition_.chat_template.text};
    for (const auto& [name, text] : definition_.chat_template.variables) {
      parts.insert(parts.end(), {name, text});
    }
    parts.insert(parts.end(), settings_.stated_variables.begin(), settings_.stated_variables.end());
    return digest_of(parts);
  }

 private:
  /// Returns the number of tokens that it has added.
  size_t add_opening(std::vector<TokenId>& tokens) const {
    if (!settings_.is_basic && std::ranges::mismatch(opening(), tokens).in1 == opening().end()) {
      return 0;
    }
    tokens.insert(tokens.begin(), opening().begin(), opening().end());
    return opening().size();
  }

  Definition definition_;
  ChatSettings settings_;
  Chat chat_;
  /// Empty if a text that ends with it still gets the closing token.
  std::string closing_text_;
};

std::vector<std::string> tokens_to_add(const Options& options) {
  if (!options.has("add_tokens")) {
    return {};
  }
  std::vector<std::string> tokens = options.strings("add_tokens");
  for (const std::string& token : tokens) {
    if (token.empty() || token.size() > longest_added_token || sdk::find_invalid_utf8(token)) {
      options.refuse("add_tokens",
                     std::format("each token must be 1 to {} bytes of UTF-8", longest_added_token));
    }
    if (options.is("tokenizer", "bytes")) {
      options.refuse(
          "add_tokens",
          "the tokenizer `bytes` takes no more tokens; set data.tokenizer to a model's folder");
    }
  }
  return tokens;
}

Definition definition_named_in(const Options& options) {
  const std::vector<std::string> added = tokens_to_add(options);
  try {
    return options.is("tokenizer", "bytes") ? define_bytes()
                                            : read_definition(options.string("tokenizer"), added);
  } catch (const Error& error) {
    options.refuse("tokenizer", error.what());
  }
}

}  // namespace

void Example::set_weights(std::vector<float> all) {
  trained.assign(all.begin(), all.end());
  const bool is_plain =
      std::ranges::all_of(all, [](float weight) { return weight == 0 || weight == 1; });
  weights = is_plain ? std::vector<float>() : std::move(all);
}

Example TextTokenizer::conversation(std::span<const Message> messages) const {
  KeyNames unused;
  return conversation(Conversation::of(messages), unused);
}

// The data's fingerprint guards a resume against any change of these that matters.
void declare_tokenizer_options(Options& options) {
  options
      .declare("tokenizer", OptionType::path,
               "A model's folder, or its tokenizer.json or tokenizer.model")
      .words({"auto", "bytes"})
      .per_host()
      .by_default("auto")
      .on_resume(OnResume::harmless)
      .not_for(OptionUse::tokenizing);
  options
      .declare("add_tokens", OptionType::string,
               "Special tokens to add to the tokenizer and the model")
      .list()
      .on_resume(OnResume::harmless);
  options.declare("end_token", OptionType::string, "The token that ends each document")
      .by_default_from("the tokenizer's eos_token")
      .on_resume(OnResume::harmless);
  tokenizing::declare_chat_options(options);
}

std::unique_ptr<TextTokenizer> make_tokenizer(Options& options) {
  options.resolve("tokenizer", "bytes");
  Definition definition = definition_named_in(options);
  if (options.has("end_token")) {
    definition.closing = definition.for_chats->find(options.string("end_token"));
    if (!definition.closing) {
      options.refuse("end_token", "the tokenizer has no one token with this text");
    }
  }
  if (std::string stated = stated_chat_template(options, definition); !stated.empty()) {
    definition.chat_template = {std::move(stated), "the format in [data.chat]"};
  }
  ChatSettings settings = read_chat_settings(options, definition.chat_template);
  auto tokenizer = std::make_unique<DefinedTokenizer>(std::move(definition), std::move(settings));
  warn_of_idle_variables(options, tokenizer->chat());
  return tokenizer;
}

}  // namespace trainer::data
