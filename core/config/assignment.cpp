#include "config/assignment.h"

#include <algorithm>
#include <cstdlib>
#include <format>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/io/text.h>

#include "loader/spelling.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

/// "TERM,INT", or "[TERM, INT]", which is what a shell leaves of a list of quoted words.
Value split_words(std::string text) {
  if (text.starts_with('[') && text.ends_with(']')) {
    text = text.substr(1, text.size() - 2);
  }
  std::erase(text, ' ');
  const std::vector<std::string> words = split(text, ',');
  return Value::List(words.begin(), words.end());
}

/// The setting's value, or where the option does not take that, another reading of an override.
Value read_for(const Option& option, const Setting& setting) {
  if (option.canonical(setting.value) || setting.text.empty()) {
    return setting.value;
  }
  // --run.dir=2024, --checkpoint.async=False, --optimizer.betas=0.9,0.99, --optimizer.lr=.5
  const std::string& text = setting.text;
  const bool is_quoted = text.starts_with('"') || text.starts_with('\'');
  const bool is_text = option.type() == OptionType::string || option.type() == OptionType::path;
  if (is_quoted || setting.value.holds<Value::List>()) {
    return setting.value;
  }
  if (is_text || option.canonical(text)) {
    return text;
  }
  if (Value words = split_words(text); option.canonical(words)) {
    return words;
  }
  for (const std::string& reading : {lower_case(text), '[' + text + ']', '0' + text}) {
    if (Value value = parse_override("", reading).value; option.canonical(value)) {
      return value;
    }
  }
  return setting.value;
}

fs::path absolute_path(const std::string& text, const fs::path& base) {
  // No shell expands the tilde in a file, or in --data.train=~/text.
  const char* home = std::getenv("HOME");
  const bool in_home = text.starts_with("~/") && home != nullptr;
  fs::path result;
  const fs::path whole = fs::absolute(in_home ? fs::path(home + text.substr(1)) : base / text);
  for (const fs::path& part : whole) {
    if (part == "..") {
      // The parent of a link is that of its target.
      std::error_code error;
      const fs::path real = fs::canonical(result, error);
      result = (error ? result : real).parent_path();
    } else if (part != "." && !part.empty()) {
      result /= part;
    }
  }
  return result;
}

Value with_absolute_paths(const Option& option, const Value& value, const fs::path& base) {
  if (value.holds<Value::List>()) {
    Value::List items = value.list();
    for (Value& item : items) {
      item = with_absolute_paths(option, item, base);
    }
    return items;
  }
  const bool is_word = std::ranges::count(option.words(), value.string()) > 0;
  return is_word ? value : absolute_path(value.string(), base).string();
}

}  // namespace

void assign(Options& options, std::string_view name, const Setting& setting) {
  const Option& option = *options.find(name);
  if (setting.value.empty()) {
    throw Refusal(std::format("{} ({}): expected {}, not a table", setting.key, setting.origin,
                              option.describe_values()));
  }
  options.set(name, read_for(option, setting), setting.origin);
  if (option.type() == OptionType::path) {
    options.set(name, with_absolute_paths(option, options.value(name), setting.base),
                setting.origin);
  }
  if (sdk::find_invalid_utf8(options.value(name).to_toml())) {
    options.refuse(name, "this is not in UTF-8, so the run could not record it; use another name");
  }
}

}  // namespace trainer
