#include "config/settings.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <format>
#include <fstream>
#include <optional>
#include <system_error>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>

#include "config/toml.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_text = 16U << 20U;
constexpr int deepest_nesting = 16;

/// The offset just past the string or comment that opens at `start`.
size_t skip_literal(std::string_view text, size_t start) {
  const char opening = text[start];
  if (opening == '#') {
    return std::min(text.find('\n', start), text.size());
  }
  const std::string triple(3, opening);
  const bool multiline = text.substr(start).starts_with(triple);
  const std::string closing = multiline ? triple : std::string(1, opening);
  size_t at = start + closing.size();
  while (at < text.size() && !text.substr(at).starts_with(closing)) {
    at += opening == '"' && text[at] == '\\' ? 2 : 1;
  }
  // A multi-line string may end in quotes of its own.
  return std::min(multiline ? text.find_first_not_of(opening, at) : at + 1, text.size());
}

/// The offset past the letter at `at`, or past the whole string or comment that it opens.
size_t step_over(std::string_view text, size_t at) {
  const char letter = text[at];
  return letter == '"' || letter == '\'' || letter == '#' ? skip_literal(text, at) : at + 1;
}

/// Text pasted from a web page has no-break spaces, which look like spaces and are not TOML.
std::string with_plain_spaces(std::string_view text) {
  constexpr std::string_view no_break_space = "\u00A0";
  std::string result;
  for (size_t at = 0; at < text.size();) {
    if (text.substr(at).starts_with(no_break_space)) {
      result += ' ';
      at += no_break_space.size();
    } else {
      const size_t start = std::exchange(at, step_over(text, at));
      result += text.substr(start, at - start);
    }
  }
  return result;
}

/// toml++ recurses once for each part of a dotted key and sets no limit on them.
std::optional<size_t> find_deep_nesting(std::string_view text) {
  int brackets = 0;
  int dots = 0;
  for (size_t at = 0; at < text.size();) {
    const char letter = text[at];
    brackets += letter == '[' || letter == '{' ? 1 : 0;
    brackets -= letter == ']' || letter == '}' ? 1 : 0;
    dots += letter == '.' ? 1 : 0;
    dots = letter == '=' || letter == ',' || letter == '\n' ? 0 : dots;
    if (brackets > deepest_nesting || dots >= deepest_nesting) {
      return at;
    }
    at = step_over(text, at);
  }
  return std::nullopt;
}

std::string_view line_of(std::string_view text, size_t number) {
  for (; number > 1 && text.find('\n') != std::string_view::npos; --number) {
    text.remove_prefix(text.find('\n') + 1);
  }
  return text.substr(0, text.find('\n'));
}

toml::table parse_table(std::string_view text, const std::string& source) {
  if (const std::optional<size_t> at = find_deep_nesting(text)) {
    throw Refusal(std::format("{}:{}: keys and lists may nest at most {} deep", source,
                              sdk::line_at(text, *at), deepest_nesting));
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    constexpr size_t longest_shown = 200;
    const toml::source_position where = error.source().begin;
    throw Refusal(std::format("{}:{}:{}: not valid TOML. {}\n  {}", source, where.line,
                              where.column, error.description(),
                              line_of(text, where.line).substr(0, longest_shown)));
  }
}

/// Nothing for a date, a time or a table, which no option takes.
std::optional<Value> to_value(const toml::node& node) {
  if (const auto* boolean = node.as_boolean()) {
    return boolean->get();
  }
  if (const auto* integer = node.as_integer()) {
    return integer->get();
  }
  if (const auto* real = node.as_floating_point()) {
    return real->get();
  }
  if (const auto* string = node.as_string()) {
    return string->get();
  }
  if (!node.is_array()) {
    return std::nullopt;
  }
  Value::List items;
  for (const toml::node& element : *node.as_array()) {
    std::optional<Value> item = to_value(element);
    if (!item) {
      return std::nullopt;
    }
    items.push_back(std::move(*item));
  }
  return Value(std::move(items));
}

using Leaves = std::vector<std::pair<std::string, const toml::node*>>;

/// An empty table is a leaf too, so that its name gets checked.
void collect_leaves(const std::string& key, const toml::node& node, Leaves& leaves) {
  if (const toml::table* table = node.as_table(); table != nullptr && !table->empty()) {
    for (const auto& [name, child] : *table) {
      collect_leaves(std::format("{}.{}", key, name.str()), child, leaves);
    }
  } else if (node.is_array_of_tables()) {
    size_t index = 0;
    for (const toml::node& entry : *node.as_array()) {
      collect_leaves(std::format("{}.{}", key, index++), entry, leaves);
    }
  } else {
    leaves.emplace_back(key, &node);
  }
}

}  // namespace

const Setting* setting_of(const Settings& settings, std::string_view key) {
  const auto found = std::ranges::find(settings.rbegin(), settings.rend(), key, &Setting::key);
  return found == settings.rend() ? nullptr : &*found;
}

Value value_in(const Settings& settings, std::string_view key) {
  const Setting* setting = setting_of(settings, key);
  return setting == nullptr ? Value() : setting->value;
}

bool disagree_on(std::string_view key, const Settings& stated, const Settings& recorded) {
  const Value mine = value_in(stated, key);
  const Value theirs = value_in(recorded, key);
  return !mine.empty() && !theirs.empty() && sdk::lower_case(mine.to_toml()) != theirs.to_toml();
}

std::pair<std::string, std::string> split_first(std::string_view key) {
  const size_t dot = std::min(key.find('.'), key.size());
  return {std::string(key.substr(0, dot)), std::string(key.substr(std::min(dot + 1, key.size())))};
}

bool is_index(std::string_view part) {
  return !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
}

void refuse(const Setting& setting, std::string_view reason) {
  throw Refusal(std::format("{} ({}): {}", setting.key, setting.origin, reason));
}

Settings read_settings(const fs::path& file, const fs::path& copy) {
  // Read as a stream, so that a pipe serves too; one block past the limit is enough to refuse.
  std::ifstream stream(copy.empty() ? file : copy, std::ios::binary);
  std::string bytes;
  std::array<char, 65536> block{};
  while (stream && bytes.size() <= largest_text) {
    stream.read(block.data(), block.size());
    bytes.append(block.data(), static_cast<size_t>(stream.gcount()));
  }
  if (!stream && !stream.eof()) {
    const std::string reason = std::generic_category().message(errno);
    throw Refusal(std::format("cannot read the configuration {}: {}", file.string(), reason));
  }
  Settings settings = parse_settings(bytes, file.string(), fs::absolute(file).parent_path());
  if (settings.empty()) {
    log::warning(std::format("the configuration {} is empty", file.string()));
  }
  return settings;
}

Settings parse_settings(std::string_view toml, const std::string& source_name,
                        const fs::path& base) {
  if (toml.size() > largest_text) {
    throw Refusal(std::format("{} is too large for a configuration, which may have {} MiB",
                              source_name, largest_text >> 20U));
  }
  const std::optional<std::string> normalized = sdk::normalize_text(toml, source_name);
  const std::string text = with_plain_spaces(normalized ? *normalized : toml);
  const toml::table root = parse_table(text, source_name);
  const std::vector<std::string> lines = sdk::split(text, '\n');
  Leaves leaves;
  for (const auto& [name, node] : root) {
    collect_leaves(std::string(name.str()), node, leaves);
  }
  std::ranges::stable_sort(leaves, {},
                           [](const auto& leaf) { return leaf.second->source().begin.line; });

  Settings settings;
  for (const auto& [key, node] : leaves) {
    std::string origin = std::format("{}:{}", source_name, node->source().begin.line);
    std::optional<Value> value = node->is_table() ? Value() : to_value(*node);
    if (!value) {
      throw Refusal(std::format(
          "{} ({}): no option takes a date, a time, or a list of both tables and values; put text "
          "in quotes",
          key, origin));
    }
    settings.push_back(
        {.key = key,
         .value = std::move(*value),
         .origin = std::move(origin),
         .base = base,
         .may_be_derived = lines.at(node->source().begin.line - 1).ends_with(derived_mark)});
  }
  return settings;
}

Setting parse_override(std::string key, std::string text) {
  const std::string origin = command_line_origin;
  std::optional<Value> value;
  try {
    const toml::table table = parse_table("value = " + text, origin);
    if (table.size() == 1) {
      value = to_value(*table.get("value"));
    }
  } catch (const Refusal&) {
    value = std::nullopt;  // Not TOML, so a bare string.
  }
  Setting setting{.key = std::move(key), .value = value.value_or(text), .origin = origin};
  setting.text = std::move(text);
  setting.base = fs::current_path();
  return setting;
}

}  // namespace trainer
