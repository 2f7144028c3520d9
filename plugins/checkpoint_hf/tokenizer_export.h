// Writes a run's tokenizer in the files that `transformers` loads.
#pragma once

#include <optional>
#include <string>

#include "companions.h"
#include "model_folder.h"

namespace trainer::hf {

/// Returns an option's text; empty unless the option is a string.
std::string text_option(const OptionValues& options, const std::string& key);

/// The tokenizer that the options of [data] describe, for `AutoTokenizer` to load.
class ExportedTokenizer {
 public:
  /// The options must outlive it.
  explicit ExportedTokenizer(const OptionValues& options);

  bool is_known() const { return !definition_.empty(); }
  // The settings of the model that the tokenizer came with; empty if there are none.
  Json config() const { return object(config_file); }
  Json generation() const { return object(generation_file); }

  /// The tokenizer's files for a model with this config.json.
  FileContents files(const Json& model_config) const;

 private:
  /// The text that the tokenizer gives in place of its file of this name; empty if it gives none.
  std::string rewritten(const char* name) const;
  Json object(const char* name) const;
  void settle_settings(const Json& model_config, FileContents& files) const;
  void settle_length(const Json& model_config, Json& settings) const;

  const OptionValues* options_;
  /// The text of tokenizer.json.
  std::string definition_;
  /// Empty if tokenizer.json has no other files beside it.
  std::optional<ModelFolder> folder_;
};

}  // namespace trainer::hf
