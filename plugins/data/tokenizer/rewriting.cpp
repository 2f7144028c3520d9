#include "rewriting.h"

#include <optional>
#include <utility>

#include "pipeline/pipeline.h"
#include "transformers_view.h"

namespace trainer::data::tokenizing {
namespace {

using nlohmann::json;

/// The text of a member's value. `object` is valid JSON.
std::optional<std::string_view> value_text(std::string_view object, std::string_view quoted_key) {
  std::optional<std::string_view> found;
  std::string_view last_string;
  size_t begin = 0;
  int depth = 0;
  for (size_t at = 0; at < object.size(); ++at) {
    const char byte = object[at];
    if (byte == '"') {
      const size_t opening = at++;
      while (object[at] != '"') {
        at += object[at] == '\\' ? 2 : 1;
      }
      last_string = object.substr(opening, at + 1 - opening);
    } else if (depth == 1 && byte == ':') {
      begin = last_string == quoted_key ? at + 1 : 0;
    } else if (depth == 1 && begin > 0 && (byte == ',' || byte == '}')) {
      found = object.substr(begin, at - begin);
    }
    depth += byte == '{' || byte == '[' ? 1 : byte == '}' || byte == ']' ? -1 : 0;
  }
  return found;
}

}  // namespace

void TokenizerFile::set(const std::string& key, json value) {
  const std::string quoted_key = json(key).dump();
  if (const std::optional<std::string_view> old = value_text(text, quoted_key)) {
    text.replace(old->data() - text.data(), old->size(), value.dump());
  } else {
    text.insert(text.rfind('}'), ',' + quoted_key + ':' + value.dump());
  }
  description[key] = std::move(value);
}

void list_added_tokens(TokenizerFile& file, ModelFolder& folder,
                       const std::shared_ptr<const Model>& model,
                       std::span<const std::string> special_tokens) {
  json description = as_transformers_loads(folder, file.description, *model).description;
  for (const std::string& token : special_tokens) {
    description["added_tokens"].push_back({{"content", token}, {"special", true}});
  }
  const json tokens = Pipeline(description, model).added_tokens();
  file.set("added_tokens", tokens);

  if (json settings = folder.settings(settings_file); settings.contains("added_tokens_decoder")) {
    json& by_id = settings["added_tokens_decoder"] = json::object();
    for (const json& token : tokens) {
      (by_id[token["id"].dump()] = token).erase("id");
    }
    folder.replace_settings(std::move(settings));
  }
}

void state_post_processor(TokenizerFile& file, const ModelFolder& folder) {
  json known = json::object();
  const auto append_if = [&](json& parts, const std::string& name, int type) {
    const std::string content = content_of(member(folder.special_tokens(), name));
    for (const json& token : member(file.description, "added_tokens")) {
      if (token["content"] == content &&
          member_or(folder.settings(settings_file), "add_" + name, false)) {
        parts.push_back({{"SpecialToken", {{"id", content}, {"type_id", type}}}});
        known[content] = {{"id", content},
                          {"ids", json::array({token["id"]})},
                          {"tokens", json::array({content})}};
      }
    }
  };
  json processor{{"type", "TemplateProcessing"}};
  json parts = json::array();
  for (const int type : {0, 1}) {
    append_if(parts, "bos_token", type);
    parts.push_back({{"Sequence", {{"id", type == 0 ? "A" : "B"}, {"type_id", type}}}});
    append_if(parts, "eos_token", type);
    processor[type == 0 ? "single" : "pair"] = parts;
  }
  processor["special_tokens"] = known;
  file.set("post_processor", processor);
}

}  // namespace trainer::data::tokenizing
