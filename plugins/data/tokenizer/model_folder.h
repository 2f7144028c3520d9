// Finds and reads the files of a Hugging Face model that bear on its tokenizer.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "json_file.h"

namespace trainer::data::tokenizing {

class ModelFolder {
 public:
  /// `path` is the folder or its tokenizer.json. A file of another name stands alone.
  explicit ModelFolder(const std::filesystem::path& path);

  /// Those that are there, the tokenizer's own first.
  const std::vector<std::filesystem::path>& files() const { return files_; }

  /// The object in one of the JSON files; null if that is not there.
  const nlohmann::json& settings(const std::string& name) const { return member(settings_, name); }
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
