#include "vocabulary.h"

#include <algorithm>
#include <array>
#include <format>
#include <string>
#include <unordered_map>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/published_models.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/model/byte_alphabet.h>

#include "splitters.h"

namespace trainer::gguf {
namespace {

using nlohmann::json;
using sdk::member;

/// llama.cpp's numbers. It finds `control` and `added` tokens in a text, and prints only the
/// latter.
enum TokenType : int32_t { normal = 1, unknown = 2, control = 3, added = 4, unused = 5, byte = 6 };

[[noreturn]] void refuse_tokenizer(std::string_view lack) {
  throw Refusal(std::format(
      "llama.cpp would give other ids than this tokenizer, since {}. Export it with --to=hf",
      lack));
}

std::string text_in(const OptionValues& options, const char* key) {
  const Value value = sdk::value_at(options, key);
  return value.holds<std::string>() ? value.string() : "";
}

json definition_of_bytes() {
  json vocabulary;
  for (size_t id = 0; id < sdk::byte_alphabet.size(); ++id) {
    const auto letter = static_cast<unsigned>(sdk::byte_alphabet[id]);
    vocabulary[json::parse(std::format(R"("\u{:04x}")", letter)).get<std::string>()] = id;
  }
  return {{"pre_tokenizer", {{"type", "ByteLevel"}}},
          {"model", {{"vocab", vocabulary}, {"merges", json::array()}}}};
}

/// Older files have each as one string.
std::pair<std::string, std::string> halves_of(const json& merge) {
  if (!merge.is_string()) {
    return {merge.at(0), merge.at(1)};
  }
  const auto& text = merge.get_ref<const std::string&>();
  return {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
}

class Vocabulary {
 public:
  Vocabulary(const json& definition, int64_t size) : tokens_(size), types_(size, unused) {
    const json& model = definition.at("model");
    for (const json& token : member(definition, "added_tokens")) {
      add(token.at("content"), token.at("id"), member(token, "special") == true ? control : added);
    }
    for (const auto& [text, id] : model.at("vocab").items()) {
      add(text, id, normal);
    }
  }

  std::optional<int64_t> find(const std::string& text) const {
    const auto found = ids_.find(text);
    return found != ids_.end() ? std::optional(found->second) : std::nullopt;
  }

  void set_as_bytes(const json& definition, const char* splitter, Header& header) const {
    std::vector<std::string> merges;
    for (const json& merge : definition.at("model").at("merges")) {
      const auto [left, right] = halves_of(merge);
      merges.push_back(left + ' ' + right);
    }
    header.set("tokenizer.ggml.model", "gpt2");
    header.set("tokenizer.ggml.pre", splitter);
    header.set("tokenizer.ggml.merges", merges);
  }

  // llama.cpp joins the neighbours that give the token with the highest score.
  void set_as_characters(const json& model, bool puts_space, Header& header) {
    const json& merges = model.at("merges");
    std::vector<float> scores(tokens_.size(), -static_cast<float>(merges.size()));
    for (size_t rank = merges.size(); rank-- > 0;) {
      const auto [left, right] = halves_of(merges[rank]);
      if (const std::optional<int64_t> id = find(left + right)) {
        scores[*id] = -static_cast<float>(rank);
      }
    }
    for (int value = 0; value < 256; ++value) {
      if (const std::optional<int64_t> id = find(std::format("<0x{:02X}>", value))) {
        types_[*id] = byte;
      } else if (!find({static_cast<char>(value)})) {
        refuse_tokenizer("it needs a token for each byte");
      }
    }
    if (const auto id = find(sdk::member_or<std::string>(model, "unk_token", ""))) {
      types_[*id] = unknown;
      header.set("tokenizer.ggml.unknown_token_id", *id);
    }
    header.set("tokenizer.ggml.model", "llama");
    header.set("tokenizer.ggml.pre", "default");
    header.set("tokenizer.ggml.scores", scores);
    header.set("tokenizer.ggml.add_space_prefix", puts_space);
    unmark_spaces_of_added_tokens();
  }

  void set_tokens(Header& header) {
    for (size_t id = 0; id < tokens_.size(); ++id) {
      for (std::string& text = tokens_[id]; types_[id] == unused && (text.empty() || find(text));) {
        text += std::format("[PAD{}]", id);
      }
    }
    header.set("tokenizer.ggml.tokens", tokens_);
    header.set("tokenizer.ggml.token_type", types_);
  }

 private:
  /// A tokenizer may have more tokens than its model. llama.cpp needs each text to be unique.
  void add(const std::string& text, int64_t id, TokenType type) {
    if (id < std::ssize(tokens_) && types_[id] == unused && !text.empty() &&
        text.find('\0') == std::string::npos && ids_.emplace(text, id).second) {
      tokens_[id] = text;
      types_[id] = type;
    }
  }

  // It looks for those in the text as it is given, and prints them as they are.
  void unmark_spaces_of_added_tokens() {
    const std::string mark = "\u2581";
    for (size_t id = 0; id < tokens_.size(); ++id) {
      std::string text = tokens_[id];
      for (size_t place = 0;
           types_[id] == added && (place = text.find(mark)) != std::string::npos;) {
        text.replace(place, mark.size(), " ");
      }
      if (ids_.emplace(text, id).second) {
        tokens_[id] = text;
      }
    }
  }

  std::vector<std::string> tokens_;
  std::vector<int32_t> types_;
  std::unordered_map<std::string, int64_t> ids_;
};

void set_special_tokens(const OptionValues& options, const Vocabulary& vocabulary, Header& header) {
  const std::string chat_template = text_in(options, ModelExporter::chat_template);
  std::vector<int32_t> ends;
  // A template's `eos_token` is llama.cpp's token of that name.
  if (const auto id = vocabulary.find(text_in(options, ModelExporter::template_end));
      id && chat_template.find("eos_token") != std::string::npos) {
    ends.push_back(static_cast<int32_t>(*id));
  }
  for (const Value& id : options.at(ModelExporter::end_tokens).list()) {
    if (std::ranges::count(ends, id.integer()) == 0) {
      ends.push_back(static_cast<int32_t>(id.integer()));
    }
  }
  if (ends.empty()) {
    throw Refusal("llama.cpp needs a token that ends a text; name one as --data.end_token");
  }
  constexpr std::array end_names{"eos", "eot", "eom"};
  for (size_t index = 0; index < std::min(ends.size(), end_names.size()); ++index) {
    header.set(std::format("tokenizer.ggml.{}_token_id", end_names[index]), int64_t{ends[index]});
  }
  header.set("tokenizer.ggml.eos_token_ids", ends);  // Ollama reads this one.

  const Value::List& opening = options.at(ModelExporter::opening_tokens).list();
  if (opening.size() > 1) {
    refuse_tokenizer("it puts at most one token before a text");
  }
  header.set(
      "tokenizer.ggml.bos_token_id",
      opening.empty()
          ? vocabulary.find(text_in(options, ModelExporter::template_begin)).value_or(ends[0])
          : opening[0].integer());
  header.set("tokenizer.ggml.add_bos_token", !opening.empty());
  header.set("tokenizer.ggml.add_eos_token", false);
  if (!chat_template.empty()) {
    header.set("tokenizer.chat_template", chat_template.c_str());
  }
}

/// Only for a model of this name does llama.cpp drop the white space after a special token.
bool strips_as_phi3(const json& definition, const Vocabulary& vocabulary) {
  return std::ranges::any_of(member(definition, "added_tokens"),
                             [](const json& token) { return member(token, "rstrip") == true; }) &&
         std::ranges::all_of(std::array{"<s>", "</s>", "<unk>", "<|endoftext|>"},
                             [&](const char* text) { return vocabulary.find(text).has_value(); });
}

}  // namespace

void set_vocabulary(const OptionValues& options, int64_t vocab_size, Header& header) {
  const std::string text = text_in(options, ModelExporter::tokenizer_definition);
  if (text.empty() && text_in(options, "data.tokenizer") != "bytes") {
    throw Refusal(
        "a GGUF file holds its tokenizer, and the checkpoint names none; add "
        "--data.tokenizer=FOLDER");
  }
  // The data source has read the text already, so it is sound.
  const json definition = text.empty() ? definition_of_bytes() : json::parse(text);
  const json& model = definition.at("model");
  if (!model.contains("merges")) {
    refuse_tokenizer("only a BPE can be exported");
  }
  Vocabulary vocabulary(definition, vocab_size);
  if (const char* splitter = name_of_splitter(definition)) {
    vocabulary.set_as_bytes(definition, splitter, header);
  } else if (const std::optional<bool> puts_space = puts_space_first(definition)) {
    vocabulary.set_as_characters(model, *puts_space, header);
  } else {
    refuse_tokenizer(
        "it has no way of splitting text that equals this normalizer and pre_tokenizer");
  }
  vocabulary.set_tokens(header);
  set_special_tokens(options, vocabulary, header);
  if (strips_as_phi3(definition, vocabulary)) {
    header.set("general.name", "Phi3");
  }
}

}  // namespace trainer::gguf
