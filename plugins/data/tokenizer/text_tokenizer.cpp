#include "text_tokenizer.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/text.h>

#include "chat.h"
#include "chat_options.h"
#include "definition.h"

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
  DefinedTokenizer(Definition definition, const std::string& stated)
      : definition_(std::move(definition)),
        template_(stated.empty() ? definition_.chat_template
                                 : ChatTemplate{stated, "the format in [data.chat]"}),
        chat_(template_, definition_.for_chats) {}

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

  void append(std::string_view text, Place place, std::vector<TokenId>& tokens) const override {
    definition_.for_text->append(text, place, tokens);
  }
  size_t last_cut(std::string_view text) const override {
    return definition_.for_text->last_cut(text);
  }

  std::span<const TokenId> opening() const override { return definition_.opening; }
  std::optional<TokenId> closing() const override { return definition_.closing; }

  Example completion(std::string_view prompt, std::string_view completion) const override {
    const std::string text = std::string(prompt).append(completion);
    Example example{.tokens = definition_.opening};
    append(text, Place::start, example.tokens);
    TokenCounter counter(*definition_.for_text, text,
                         std::span(example.tokens).subspan(opening().size()));
    example.trained.resize(opening().size() + counter.at(prompt.size()).before, false);
    if (closing()) {
      example.tokens.push_back(*closing());
    }
    example.trained.resize(example.tokens.size(), true);
    return example;
  }

  Example conversation(std::span<const Message> messages) const override {
    return chat_.conversation(messages);
  }

  std::string text_digest() const override {
    return digest_of({definition_.text_identity, closing() ? std::to_string(*closing()) : ""});
  }

  std::string chat_digest() const override {
    std::vector<std::string> parts{text_digest(), definition_.chat_identity, template_.text};
    for (const auto& [name, text] : template_.variables) {
      parts.insert(parts.end(), {name, text});
    }
    return digest_of(parts);
  }

 private:
  Definition definition_;
  ChatTemplate template_;
  Chat chat_;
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
  const std::string stated = stated_chat_template(options, definition);
  return std::make_unique<DefinedTokenizer>(std::move(definition), stated);
}

}  // namespace trainer::data
