#include "definition.h"

#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>

#include "model_folder.h"
#include "pipeline/pipeline.h"
#include "rewriting.h"
#include "sentencepiece.h"
#include "transformers_view.h"

namespace trainer::data::tokenizing {
namespace {

using nlohmann::json;

/// The tokens that the post-processor puts around a text.
struct Surroundings {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

Surroundings read_surroundings(const json& description, const Encoding& encoding) {
  Surroundings all;
  for (const json* step : steps_of(description, "processors")) {
    if (member(*step, "type") == "ByteLevel") {
      continue;
    }
    if (member(*step, "type") != "TemplateProcessing") {
      refuse_component("post-processor", *step);
    }
    std::vector<TokenId> before;
    std::vector<TokenId>* side = &before;
    for (const json& part : step->at("single")) {
      if (part.contains("Sequence")) {
        side = &all.after;
        continue;
      }
      const auto name = part.at("SpecialToken").at("id").get<std::string>();
      for (const json& id : step->at("special_tokens").at(name).at("ids")) {
        constexpr size_t most_on_a_side = 64;
        if (id.get<uint64_t>() >= encoding.size() || side->size() == most_on_a_side) {
          refuse_component("post-processor", *step, "with unknown tokens, or more than 64,");
        }
        side->push_back(id.get<TokenId>());
      }
    }
    all.before.insert(all.before.begin(), before.begin(), before.end());
  }
  return all;
}

/// Tiny models often keep the ids of a larger vocabulary, so those that are no tokens are left out.
std::vector<TokenId> stated_end_ids(const json& config, const Encoding& encoding) {
  std::vector<TokenId> ids;
  for (const json& id : member(config, "eos_token_id")) {
    if (id.is_number_unsigned() && id.get<uint64_t>() < encoding.size()) {
      ids.push_back(id.get<TokenId>());
    }
  }
  return ids;
}

std::optional<TokenId> find_closing(const ModelFolder& folder, const Encoding& encoding,
                                    const Surroundings& surroundings) {
  if (const auto id = encoding.find(content_of(member(folder.special_tokens(), "eos_token")))) {
    return id;
  }
  for (const std::vector<TokenId>& ids :
       {stated_end_ids(folder.settings("config.json"), encoding), surroundings.after}) {
    if (!ids.empty()) {
      return ids.front();
    }
  }
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]"}) {
    if (const std::optional<TokenId> id = encoding.find(usual)) {
      return id;
    }
  }
  return std::nullopt;
}

ChatTemplate find_template(const ModelFolder& folder) {
  if (!folder.template_text().empty()) {
    return {folder.template_text(), "the model's chat_template.jinja"};
  }
  // `transformers` gives a tokenizer the first; the second is that of a processor.
  for (const std::string file : {"tokenizer_config.json", "chat_template.json"}) {
    const json& stated = member(folder.settings(file), "chat_template");
    const json* chosen = stated.is_object() ? &member(stated, "default") : &stated;
    for (const json& named : stated) {
      if (member(named, "name") == "default") {
        chosen = &member(named, "template");
      }
    }
    if (chosen->is_string()) {
      return {chosen->get<std::string>(), "the chat template in the model's " + file};
    }
  }
  return {};
}

/// Names the file in whatever `read` finds wrong with it.
template <class Action>
void blaming(const std::string& file, const Action& read) {
  try {
    read();
  } catch (const Error& error) {
    throw Refusal(std::format("{}: {}", file, error.what()));
  } catch (const json::exception& error) {
    const std::string_view what = error.what();
    throw Refusal(std::format("{} is malformed: {:.200}; get it again", file,
                              what.substr(what.find("] ") + 2)));
  }
}

}  // namespace

Definition read_definition(const std::filesystem::path& path, std::span<const std::string> added) {
  ModelFolder folder(path);
  const std::filesystem::path& source = folder.files().front();
  TokenizerFile file;
  if (folder.is_sentencepiece()) {
    blaming(source.filename(), [&] { file.text = convert_sentencepiece(folder); });
  } else {
    file.text = read_tokenizer_file(source);
  }
  ModelTables tables;
  file.description = parse_json_object(file.text, source, &tables);
  const json& description = file.description;

  Definition definition{.chat_template = find_template(folder),
                        .files = folder.files(),
                        .adds_tokens = !added.empty()};
  std::shared_ptr<const Model> model;
  blaming(source.filename(), [&] { model = Pipeline::read_model(description, std::move(tables)); });
  if (folder.is_sentencepiece() || definition.adds_tokens) {
    blaming(std::format("{} or a file beside it", source.filename().string()), [&] {
      list_added_tokens(file, folder, model, added);
      if (folder.is_sentencepiece()) {
        state_post_processor(file, folder);
      }
    });
    definition.rewritten_files["tokenizer.json"] = file.text;
    if (const json& settings = folder.settings(settings_file); !settings.is_null()) {
      definition.rewritten_files[settings_file] = settings.dump(2) + '\n';
    }
  }
  definition.text_identity = sdk::Hasher().update(file.text).hex_digest();

  Surroundings surroundings;
  blaming(source.filename(), [&] {
    definition.for_text = std::make_shared<Pipeline>(description, model);
    surroundings = read_surroundings(member(description, "post_processor"), *definition.for_text);
  });
  blaming("tokenizer_config.json or a file beside it", [&] {
    TransformersView view = as_transformers_loads(folder, description, *model);
    definition.for_chats = std::make_shared<Pipeline>(view.description, model);
    definition.chat_identity = view.description.dump();
    definition.chat_template.variables = std::move(view.special_tokens);
  });
  definition.opening = surroundings.before;
  definition.closing = find_closing(folder, *definition.for_chats, surroundings);
  definition.end_tokens =
      stated_end_ids(folder.settings("generation_config.json"), *definition.for_chats);
  return definition;
}

}  // namespace trainer::data::tokenizing
