// The names of repositories, commits and files. Those that pass here are safe in paths.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace trainer::hub {

enum class RepositoryType { model, dataset };

struct Name {
  /// `text` is `OWNER/NAME` or `NAME`, with or without `@REVISION`.
  static std::optional<Name> parse(RepositoryType type, std::string_view text);

  bool has_owner() const { return id.find('/') != std::string::npos; }
  /// The repository's folder in the cache: "models--OWNER--NAME".
  std::string folder() const;
  /// For people: "the model OWNER/NAME@v2".
  std::string describe() const;
  /// The command with which Hugging Face's own program downloads it.
  std::string download_command() const;
  /// Throws a Refusal which says that it cannot be downloaded, and why.
  [[noreturn]] void refuse(std::string_view cause) const;

  RepositoryType type = RepositoryType::model;
  std::string id;
  /// A branch, a tag or a commit.
  std::string revision;
};

bool is_hexadecimal(std::string_view text, size_t digits);

/// Only one in all its digits.
inline bool is_commit(std::string_view text) {
  return is_hexadecimal(text, 40);
}

/// Whether it can name a blob.
bool is_etag(std::string_view text);

/// Whether it is a relative path that cannot lead out of its folder.
bool stays_inside(std::string_view path);

}  // namespace trainer::hub
