#include "model_folder.h"

#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/model_links.h>

namespace trainer::data::tokenizing {
namespace {

bool is_tokenizer_file(const std::filesystem::path& path) {
  return path.extension() == ".model" ||
         (path.extension() == ".json" && path.filename() != "vocab.json");
}

std::filesystem::path tokenizer_file_in(const std::filesystem::path& folder) {
  for (const char* name : {"tokenizer.json", "tokenizer.model"}) {
    if (sdk::is_present(folder / name)) {
      return folder / name;
    }
  }
  for (const char* older : {"vocab.json", "tekken.json"}) {
    if (sdk::is_present(folder / older)) {
      throw Refusal(std::format("this folder has {} but no tokenizer.json; {}", older,
                                remedy_of_older_files));
    }
  }
  // A run's copy of a file that stood alone keeps its name.
  const std::vector<std::filesystem::path> all = sdk::list_folder(folder);
  if (all.size() == 1 && is_tokenizer_file(all[0]) && !all[0].string().ends_with("config.json")) {
    return all[0];
  }
  throw Refusal(
      "this folder has no tokenizer.json or tokenizer.model; name a model's folder, such a file, "
      "or bytes");
}

}  // namespace

ModelFolder::ModelFolder(const std::filesystem::path& path) {
  if (!sdk::is_present(path)) {
    throw Refusal(
        "there is no such folder or file; name a model's folder, its tokenizer.json, or "
        "bytes");
  }
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    files_.push_back(tokenizer_file_in(path));
  } else if (is_tokenizer_file(path)) {
    files_.push_back(path);
  } else {
    throw Refusal(
        "only a tokenizer.json or SentencePiece's tokenizer.model can be read; name that, or the "
        "folder that holds it");
  }
  if (files_[0].filename() != "tokenizer.json" && files_[0].filename() != "tokenizer.model") {
    return;
  }
  for (const char* name :
       {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "chat_template.jinja", "chat_template.json", "generation_config.json", "config.json"}) {
    const std::filesystem::path file = files_[0].parent_path() / name;
    if (!sdk::is_present(file)) {
      continue;
    }
    // It will be copied into runs and exports. Links that all lead to one folder are fine too.
    if (sdk::leads_out_of_model(file, files_[0].parent_path()) &&
        !sdk::is_inside(file, canonical(files_[0], ignored).parent_path())) {
      throw Refusal(std::format("{} leads out of its folder; if that is meant, put a copy there",
                                file.string()));
    }
    files_.push_back(file);
    if (file.extension() == ".json") {
      settings_[name] = parse_json_object(read_tokenizer_file(file), file);
    } else {
      template_text_ = read_tokenizer_file(file);
    }
  }
}

nlohmann::json ModelFolder::special_tokens() const {
  nlohmann::json tokens = nlohmann::json::object();
  const auto take = [&tokens](const nlohmann::json& source, bool overrides) {
    for (const auto& entry : source.items()) {
      const nlohmann::json& token = entry.value();
      if (entry.key().ends_with("_token") && (token.is_null() || !content_of(token).empty()) &&
          (overrides || !tokens.contains(entry.key()))) {
        tokens[entry.key()] = token;
      }
    }
  };
  const nlohmann::json& config = settings("tokenizer_config.json");
  take(config, true);
  take(settings("special_tokens_map.json"), !config.contains("added_tokens_decoder"));
  return tokens;
}

std::string content_of(const nlohmann::json& token) {
  const nlohmann::json& text = token.is_object() ? member(token, "content") : token;
  return text.is_string() ? text.get<std::string>() : "";
}

}  // namespace trainer::data::tokenizing
