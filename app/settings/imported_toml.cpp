#include "settings/imported_toml.h"

#include <algorithm>
#include <format>
#include <map>
#include <vector>

#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>

#include "config/core_options.h"
#include "config/settings.h"

namespace trainer {
namespace {

constexpr size_t comment_width = 100;

/// A line break in a foreign name must not end a comment.
std::string on_one_line(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, ' ');
  while (const auto stray = sdk::find_invalid_utf8(text)) {
    text[*stray] = '?';
  }
  return text;
}

std::string as_comment(const std::string& text, const std::string& first = "#",
                       const std::string& later = "#") {
  std::string lines;
  std::string line = first;
  for (const std::string& word : sdk::split(on_one_line(text), ' ')) {
    if (line.size() + word.size() >= comment_width && line.size() > first.size()) {
      lines += std::exchange(line, later) + '\n';
    }
    line += ' ' + word;
  }
  return lines + line + '\n';
}

/// Sorts as a file must: the sections in the usual order, and each table before those within it.
using TablePlace = std::vector<std::pair<size_t, std::string>>;

std::pair<TablePlace, std::string> table_and_key(const std::string& whole) {
  const std::vector<std::string> parts = sdk::split(whole, '.');
  const auto last_index = std::ranges::find_if(parts.rbegin(), parts.rend(), is_index);
  const auto key = last_index == parts.rend() ? parts.begin() + 1 : last_index.base();
  const auto usual = core_sections();
  TablePlace place{
      {std::ranges::find(usual, parts[0], &CoreSection::name) - usual.begin(), parts[0]}};
  for (auto part = parts.begin() + 1; part != key; ++part) {
    place.emplace_back(part->size(), *part);
  }
  return {place, sdk::join({key, parts.end()}, ".")};
}

std::string header_of(const TablePlace& place) {
  std::vector<std::string> names;
  for (const auto& [order, part] : place) {
    if (!is_index(part)) {
      names.push_back(part);
    }
  }
  const std::string name = sdk::join(names, ".");
  return place.size() == 1 ? std::format("\n[{}]\n", name) : std::format("\n[[{}]]\n", name);
}

}  // namespace

std::string to_toml(const ImportedConfig& imported, const std::string& source) {
  std::string toml = as_comment(std::format(
      "Imported from {}'s {}. A comment after an option names the keys that it comes from.",
      imported.system, source));
  toml += imported.notes.empty() ? "" : "#\n";
  for (const std::string& note : imported.notes) {
    toml += as_comment(note, "# -", "#  ");
  }

  std::map<TablePlace, std::string> tables;
  for (const ImportedOption& option : imported.options) {
    constexpr size_t comment_column = 36;
    const auto [place, key] = table_and_key(option.key);
    const std::string line = std::format("{} = {}", key, option.value.to_toml());
    tables[place] += option.source.empty() ? line + '\n'
                                           : std::format("{:<{}}  # {}\n", line, comment_column,
                                                         on_one_line(option.source));
  }
  for (const auto& [place, lines] : tables) {
    toml += header_of(place) + lines;
  }

  toml += imported.idle.empty() ? "" : "\n# These keys have no effect here.\n";
  for (const auto& [reason, keys] : imported.idle) {
    toml += "#\n" + as_comment(reason + ':') + as_comment(sdk::join(keys, ", "), "#  ", "#  ");
  }
  return toml;
}

}  // namespace trainer
