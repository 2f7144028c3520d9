// Reads the files of a model's folder, which are not trusted.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/json.h>

namespace trainer::hf {

using Json = nlohmann::json;
using sdk::member;

constexpr const char* config_file = "config.json";
constexpr const char* generation_file = "generation_config.json";
constexpr const char* tokenizer_file = "tokenizer.json";
constexpr const char* weights_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";

/// Its functions throw Damage or a Refusal, which names the file.
class ModelFolder {
 public:
  explicit ModelFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  std::string path_of(const std::string& name) const { return (path_ / name).string(); }
  /// A broken link counts, so that opening it can say what is wrong.
  bool has(const std::string& name) const { return sdk::is_present(path_ / name); }

  /// Follows a link only within the folder, or into a hub cache. Refuses a pointer of Git LFS.
  sdk::File open(const std::string& name) const;
  std::string bytes(const std::string& name) const;
  /// Returns a file as UTF-8, whichever encoding it was saved in.
  std::string text(const std::string& name) const;
  /// Returns a file's JSON object, which is empty if there is no such file.
  Json object(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

/// Formats a document for a file: indented, with a final newline.
std::string text_of(const Json& document);

}  // namespace trainer::hf
