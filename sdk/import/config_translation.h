// Tracks the keys of another program's configuration during an import, so that none is dropped
// silently.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/config_import.h>
#include <trainer/sdk/io/yaml.h>

namespace trainer::sdk {

/// Each foreign key must be taken, ignored with `pass_over`, or refused before `finish`. Refusals
/// are gathered, so that the user sees all at once; after one, the translation continues with
/// defaults.
class ConfigTranslation {
 public:
  ConfigTranslation(std::string system, ForeignKeys keys);

  /// Whether the key, or a key under it, has a value other than an empty list.
  bool has(const std::string& key) const;
  /// Reads a key without marking it as taken. Empty if it is absent or null.
  Value peek(const std::string& key) const;
  /// The next parts of the keys under `key`. Indices come in numerical order.
  std::vector<std::string> children(const std::string& key) const;

  Value take(const std::string& key);
  // Each takes a key, and refuses another type. `fallback` stands for an absent one and for null.
  bool boolean(const std::string& key, bool fallback);
  int64_t integer(const std::string& key, int64_t fallback);
  double real(const std::string& key, double fallback);
  std::string text(const std::string& key, const std::string& fallback = "");
  /// Takes one text, or a list of them.
  std::vector<std::string> texts(const std::string& key);
  /// Takes one path or a list of them, and resolves them against the working directory, as the
  /// other program does. Refuses a URL.
  std::vector<std::filesystem::path> paths(const std::string& key);
  /// Takes one path; empty if the key is absent or empty.
  std::filesystem::path path(const std::string& key);

  /// Sets an option of ours, unless the value is empty. `source` names their keys, for a comment.
  void set(const std::string& ours, Value value, const std::string& source = "");
  /// Takes their key, or else `fallback`, as our option. A number in quotes becomes a number.
  void carry(const std::string& theirs, const std::string& ours, const Value& fallback = {});
  /// The value that one of our options has been given; empty if none.
  Value option(const std::string& ours) const;
  const std::vector<ImportedOption>& options() const { return result_.options; }

  /// Takes the key and those under it, and refuses it unless it is absent, null or `usual`.
  void require(const std::string& key, const Value& usual, std::string_view lacking_feature);
  /// Refuses the key, together with the keys under it.
  void refuse(const std::string& key, std::string_view reason);
  /// Lists the keys that are still unanswered and match one of `globs`, or lie under a key that
  /// does, as having no effect. Spaces divide the globs, and `prefix` goes before each.
  void pass_over(std::string_view globs, const std::string& reason, const std::string& prefix = "");
  /// Adds a sentence on what will behave differently here, or is left for the user to do.
  void note(std::string sentence);

  /// Throws a Refusal that begins with `trouble`, if any key has been refused.
  void check(std::string_view trouble) const;
  /// Also refuses the keys that are still unanswered.
  ImportedConfig finish(std::string_view trouble) &&;

 private:
  std::vector<std::string> branch(const std::string& key) const;
  std::filesystem::path as_path(const std::string& key, const std::string& text);
  Value take_typed(const std::string& key, const Value& fallback, std::string_view type);

  ForeignKeys keys_;
  std::set<std::string> answered_;
  /// The keys that were asked for, among which the nearest to a misspelled key is sought.
  std::set<std::string> known_;
  std::map<std::string, std::string> refusals_;
  ImportedConfig result_;
};

}  // namespace trainer::sdk
