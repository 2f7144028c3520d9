#pragma once

#include <optional>
#include <string>

#include "companions.h"
#include "model_folder.h"

namespace trainer::hf {

/// Empty unless it is a string.
std::string text_option(const OptionValues& options, const std::string& key);

/// The tokenizer that the options of [data] describe, for `AutoTokenizer` to load.
class ExportedTokenizer {
 public:
  /// The options must outlive it.
  explicit ExportedTokenizer(const OptionValues& options);

  bool is_known() const { return !definition_.empty(); }
  // Those of the model whose tokenizer it is; empty if there are none.
  Json config() const { return object(config_file); }
  Json generation() const { return object(generation_file); }

  /// For a model with this config.json.
  FileContents files(const Json& model_config) const;

 private:
  Json object(const char* name) const { return folder_ ? folder_->object(name) : Json::object(); }
  void settle_settings(const Json& model_config, FileContents& files) const;
  void settle_length(const Json& model_config, Json& settings) const;

  const OptionValues* options_;
  /// The text of tokenizer.json.
  std::string definition_;
  /// Nothing if there are no files beside that.
  std::optional<ModelFolder> folder_;
};

}  // namespace trainer::hf
