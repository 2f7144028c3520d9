// For a tokenizer that its files on the disk do not describe as it is used.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace trainer {

/// A data source offers it for its tokenizer.
class TokenizerFiles {
 public:
  static constexpr std::string_view id = "tokenizer-files/1";
  /// For a ModelExporter, each of `files_to_export` is an option: this, then the file's name.
  static constexpr std::string_view option_prefix = "tokenizer.file.";

  /// From a file's name to its text.
  using Texts = std::map<std::string, std::string>;

  /// What is written over each copy of `Tokenizer::files`, since options have added tokens.
  virtual Texts amended_files() const = 0;
  /// Those, and what `transformers` loads in place of files of another format.
  virtual Texts files_to_export() const = 0;

  /// For a format that holds the tokenizer itself. What it lacks is empty.
  struct Contents {
    /// The text of its tokenizer.json.
    std::string definition;
    /// The Jinja template that was trained with, and the values of `bos_token` and `eos_token`.
    std::string chat_template;
    std::string template_begin;
    std::string template_end;
  };
  virtual Contents contents() const { return {}; }

 protected:
  ~TokenizerFiles() = default;
};

}  // namespace trainer
