// Finds and reads the files of a Hugging Face model that bear on its tokenizer.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "json_file.h"

namespace trainer::data::tokenizing {

constexpr const char* settings_file = "tokenizer_config.json";
constexpr std::string_view remedy_of_older_files =
    "download the model's tokenizer.json too, or make it in Python with "
    "transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)";

class ModelFolder {
 public:
  /// `path` is the folder, its tokenizer.json or its tokenizer.model. A file of another name stands
  /// alone.
  explicit ModelFolder(const std::filesystem::path& path);

  /// Those that are there, the tokenizer's own first.
  const std::vector<std::filesystem::path>& files() const { return files_; }
  bool is_sentencepiece() const { return files_.front().extension() == ".model"; }

  /// The object in one of the JSON files; null if that is not there.
  const nlohmann::json& settings(const std::string& name) const { return member(settings_, name); }
  /// Those of `settings_file`, in memory only.
  void replace_settings(nlohmann::json settings) { settings_[settings_file] = std::move(settings); }
  /// Empty if that file is not there.
  const std::string& template_text() const { return template_text_; }

  /// From `bos_token` and its like to a string, an object with `content`, or null.
  nlohmann::json special_tokens() const;

 private:
  std::vector<std::filesystem::path> files_;
  nlohmann::json settings_;
  std::string template_text_;
};

/// The text of one of the special tokens; empty for null.
std::string content_of(const nlohmann::json& token);

}  // namespace trainer::data::tokenizing
