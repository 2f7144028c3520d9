#include "tokenizer_export.h"

#include <format>
#include <vector>

#include <trainer/api/log.h>
#include <trainer/api/published_models.h>
#include <trainer/api/tokenizer_files.h>
#include <trainer/sdk/chat/formats.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/model/byte_alphabet.h>
#include <trainer/sdk/model/tokenizer_class.h>

#include "config.h"

namespace trainer::hf {
namespace {

constexpr const char* settings_file = "tokenizer_config.json";
constexpr const char* special_tokens_file = "special_tokens_map.json";
constexpr const char* template_file = "chat_template.jinja";
constexpr unsigned byte_values = 256;

/// Each byte's id is its value.
Json byte_tokenizer() {
  Json vocabulary;
  for (unsigned byte = 0; byte < byte_values; ++byte) {
    const unsigned letter = sdk::byte_alphabet[byte];
    // As an added token, U+0100 would be found in a text that has that letter.
    vocabulary[Json::parse(std::format(R"("\u{:04x}")", byte == 0 ? 0 : letter))
                   .get<std::string>()] = byte;
  }
  const Json level{{"type", "ByteLevel"},
                   {"add_prefix_space", false},
                   {"trim_offsets", false},
                   {"use_regex", true}};
  const Json end{{"id", 0},
                 {"content", std::string(1, '\0')},
                 {"special", true},
                 {"single_word", false},
                 {"lstrip", false},
                 {"rstrip", false},
                 {"normalized", false}};
  return {{"version", "1.0"},
          {"added_tokens", Json::array({end})},
          {"pre_tokenizer", level},
          {"decoder", level},
          {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}};
}

/// A run's copy of a file that stood alone keeps its name.
std::filesystem::path definition_at(const std::filesystem::path& path) {
  const std::vector<std::filesystem::path> inside = sdk::list_folder(path);
  return inside.empty() ? path : inside.size() == 1 ? inside.front() : path / tokenizer_file;
}

std::optional<std::string> stated_template(const OptionValues& options) {
  return sdk::template_of_options(
      [&](const std::string& name) {
        const std::string key = "data.chat." + name;
        return options.contains(key) ? std::optional(text_option(options, key)) : std::nullopt;
      },
      text_option(options, ModelExporter::opening_text),
      text_option(options, ModelExporter::end_text));
}

}  // namespace

std::string text_option(const OptionValues& options, const std::string& key) {
  const auto found = options.find(key);
  return found != options.end() && found->second.holds<std::string>() ? found->second.string() : "";
}

ExportedTokenizer::ExportedTokenizer(const OptionValues& options) : options_(&options) {
  const std::string tokenizer = text_option(options, "data.tokenizer");
  if (tokenizer == "bytes") {
    definition_ = text_of(byte_tokenizer());
  } else if (!tokenizer.empty()) {
    const std::filesystem::path file = definition_at(tokenizer);
    const ModelFolder folder(file.parent_path());
    definition_ = rewritten(tokenizer_file);
    Json definition =
        definition_.empty() ? folder.object(file.filename()) : Json::parse(definition_);
    // The oldest files, such as GPT-2's, leave the type out, and llama.cpp's converter needs it.
    if (definition["model"].contains("merges") &&
        definition["model"].emplace("type", "BPE").second) {
      definition_ = definition.dump();
    } else if (definition_.empty()) {
      definition_ = folder.text(file.filename());
    }
    if (file.stem() == "tokenizer") {
      folder_ = folder;
    }
  }
}

std::string ExportedTokenizer::rewritten(const char* name) const {
  return text_option(*options_, std::string(TokenizerFiles::option_prefix) + name);
}

Json ExportedTokenizer::object(const char* name) const {
  const std::string text = rewritten(name);
  return !text.empty() ? Json::parse(text) : folder_ ? folder_->object(name) : Json::object();
}

FileContents ExportedTokenizer::files(const Json& model_config) const {
  const Json vocab_size = member(text_config_in(model_config), "vocab_size");
  const bool is_too_small =
      text_option(*options_, "data.tokenizer") == "bytes" && vocab_size > byte_values;
  if (!is_known() || is_too_small) {
    log::warning(
        std::format("the model has {} tokens, and is exported with {}; to give it one of "
                    "its own, add --data.tokenizer=FOLDER",
                    vocab_size.dump(), is_known() ? "a tokenizer of bytes" : "no tokenizer"));
  }
  if (!is_known()) {
    return {};
  }
  if (const Json origin = member(config(), "model_type");
      model_config["model_type"] == "qwen2" && origin != "qwen2" && origin != "qwen3") {
    log::warning(
        "transformers' AutoTokenizer splits text in Qwen's way for every qwen2 model, and so gives "
        "other ids than this tokenizer; load it with PreTrainedTokenizerFast");
  }
  FileContents files{{tokenizer_file, definition_}};
  for (const char* name : {settings_file, special_tokens_file, template_file, "chat_template.json",
                           "added_tokens.json", "vocab.json", "merges.txt", "tokenizer.model"}) {
    if (folder_ && folder_->has(name)) {
      files[name] = folder_->bytes(name);
    }
  }
  settle_settings(model_config, files);
  return files;
}

void ExportedTokenizer::settle_settings(const Json& model_config, FileContents& files) const {
  Json settings = object(settings_file);
  if (const std::optional<std::string> own = stated_template(*options_)) {
    // Early releases of `transformers` 4 look only in the settings.
    settings["chat_template"] = files[template_file] = *own;
    files.erase("chat_template.json");
  }
  // Without a class, `transformers` would take the family's, which need not suit this tokenizer.
  // Away from its own family, as in an adapter's folder, it would heed a class that it ignored.
  const Json family = member(config(), "model_type");
  const bool is_generic =
      family != model_config["model_type"] &&
      (member(settings, "tokenizer_class").is_null() ||
       (family.is_string() && sdk::ignores_tokenizer_class(family.get<std::string>())));
  if (is_generic) {
    settings["tokenizer_class"] = "PreTrainedTokenizerFast";
    settings["model_input_names"] = {"input_ids", "attention_mask"};
    settings.emplace("clean_up_tokenization_spaces", false);
  }

  const std::string chat = member(settings, "chat_template").dump() +
                           (files.contains(template_file) ? files[template_file] : "");
  Json special_tokens = object(special_tokens_file);
  const bool lacks_end =
      is_generic && !settings.contains("eos_token") && !special_tokens.contains("eos_token");
  // A template that writes `eos_token` has to give the text that was trained on.
  const bool replaces_end =
      options_->contains("data.end_token") && chat.find("eos_token") == std::string::npos;
  if (const std::string end = text_option(*options_, ModelExporter::end_text);
      !end.empty() && (lacks_end || replaces_end)) {
    settings["eos_token"] = end;
    if (special_tokens.erase("eos_token") > 0) {
      files[special_tokens_file] = text_of(special_tokens);
    }
  }
  settle_length(model_config, settings);
  files[settings_file] = text_of(settings);
}

// `truncation=True` cuts a text at this length. A limit that its makers set below the context of
// their model stays, as long as the run has neither changed that context nor trained beyond it.
void ExportedTokenizer::settle_length(const Json& model_config, Json& settings) const {
  constexpr double unlimited = 1e18;
  const Json context = context_in(model_config);
  const Value trained = sdk::value_at(*options_, "data.sequence_length");
  for (const char* key : {"model_max_length", "max_len"}) {
    const Json& limit = member(settings, key);
    if (limit.is_number() && limit < unlimited &&
        (context != context_in(config()) ||
         (trained.holds<int64_t>() && limit < trained.integer()))) {
      settings[key] = context;
    }
  }
}

}  // namespace trainer::hf
