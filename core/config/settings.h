// Options as the user wrote them, before anything is known of their meaning.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/api/value.h>

namespace trainer {

struct Setting {
  /// "run.steps". Entries of an array of tables go by index or name: "optimizer.group.0.role".
  std::string key;
  /// Empty for a table with nothing in it.
  Value value;
  /// An override's text as typed, for an option that wants a string where TOML read a number.
  std::string text;
  /// "run.toml:12", "the command line"
  std::string origin;
  /// What a relative path in the value is relative to.
  std::filesystem::path base;
  /// It comes from a run's record, and the run may have derived it from other options.
  bool may_be_derived = false;
};

/// Ends the line of a value that a run derived from other options, in the run's own record.
constexpr std::string_view derived_mark = "  # derived";

/// The origin of an override.
constexpr const char* command_line_origin = "the command line";

/// Of two settings of one key, the later wins.
using Settings = std::vector<Setting>;

/// The last setting of the key; null if the key is not set.
const Setting* setting_of(const Settings& settings, std::string_view key);
/// Its value; empty if the key is not set.
Value value_in(const Settings& settings, std::string_view key);
/// Whether both set the key, to different values. `recorded` has its words in lower case.
bool disagree_on(std::string_view key, const Settings& stated, const Settings& recorded);

/// "a.b.c" as "a" and "b.c".
std::pair<std::string, std::string> split_first(std::string_view key);
/// Whether this part of a key numbers an entry.
bool is_index(std::string_view part);
/// Throws a Refusal with the key, where it was set, and `reason`.
[[noreturn]] void refuse(const Setting& setting, std::string_view reason);

// Each throws a Refusal that says where the text is wrong.
/// With a `copy`, the text comes from there.
Settings read_settings(const std::filesystem::path& file, const std::filesystem::path& copy = {});
Settings parse_settings(std::string_view toml, const std::string& source_name,
                        const std::filesystem::path& base);
/// `text` is TOML, or else a bare string.
Setting parse_override(std::string key, std::string text);

}  // namespace trainer
