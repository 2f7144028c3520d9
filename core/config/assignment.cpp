#include "config/assignment.h"

#include <algorithm>
#include <cctype>
#include <format>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>
#include <trainer/sdk/storage/bucket_url.h>

namespace trainer {
namespace {

namespace fs = std::filesystem;

Value split_items(std::string_view text) {
  Value::List items;
  for (std::string item : sdk::split(text, ',')) {
    item.erase(0, item.find_first_not_of(' '));
    item.erase(item.find_last_not_of(' ') + 1);
    items.emplace_back(std::move(item));
  }
  return items;
}

/// What an override that is not TOML, or is TOML of the wrong type, may mean; the likeliest first.
std::vector<Value> other_readings(const std::string& text) {
  std::vector<Value> readings;
  // A shell turns ["a.txt","b.txt"] into [a.txt,b.txt].
  if (text.starts_with('[') && text.find(']') == text.size() - 1) {
    readings.push_back(split_items(text.substr(1, text.size() - 2)));
  }
  // 2024 for a path, TERM,INT for words
  readings.insert(readings.end(), {text, split_items(text)});
  // False, 0.9,0.99 and .5
  for (const std::string& toml : {sdk::lower_case(text), '[' + text + ']', '0' + text}) {
    readings.push_back(parse_override("", toml).value);
  }
  return readings;
}

Value read_for(const Option& option, const Setting& setting) {
  const std::string& text = setting.text;
  const bool is_bare = setting.value == Value(text);
  if (text.empty() || text.starts_with('"') || text.starts_with('\'') ||
      setting.value.holds<Value::List>() || (!is_bare && option.canonical(setting.value))) {
    return setting.value;
  }
  for (const Value& reading : other_readings(text)) {
    if (option.canonical(reading)) {
      return reading;
    }
  }
  return setting.value;
}

/// Says more than "expected an integer" of "2000".
void check_needless_quotes(const Options& options, const Option& option, const Setting& setting) {
  if (setting.value.holds<std::string>() && !option.canonical(setting.value) &&
      option.canonical(parse_override("", setting.value.string()).value)) {
    throw Refusal(std::format("{}.{} = {} ({}): expected {}; leave out the quotes",
                              options.section(), option.name(), setting.value.to_toml(),
                              setting.origin, option.describe_values()));
  }
}

/// A path option takes the URLs that begin with one of its words.
bool takes_url(const Option& option, const std::string& text) {
  return std::ranges::any_of(option.words(), [&](const std::string& word) {
    return sdk::is_url(word) && text.starts_with(word);
  });
}

/// It comes before every check whose message would repeat the value.
void refuse_secrets_in_urls(const Setting& setting) try {
  const Value& value = setting.value;
  for (const Value& item : value.holds<Value::List>() ? value.list() : Value::List{value}) {
    if (item.holds<std::string>() && sdk::is_bucket_url(item.string())) {
      [[maybe_unused]] const sdk::BucketUrl checked(item.string());
    }
  }
} catch (const Refusal& refusal) {
  throw Refusal(std::format("{} ({}): {}", setting.key, setting.origin, refusal.what()));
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
  return is_word || takes_url(option, value.string())
             ? value
             : sdk::absolute_path(value.string(), base).string();
}

}  // namespace

std::string open_option_for(std::string_view key) {
  const size_t name = key.rfind('.') + 1;
  const bool is_plain =
      name < key.size() && std::ranges::all_of(
                               key.substr(name),
                               [](char letter) {
                                 return std::isalnum(static_cast<unsigned char>(letter)) ||
                                        letter == '_';
                               });
  return is_plain ? std::format("{}NAME", key.substr(0, name)) : "";
}

void declare_if_open(Options& options, const std::string& key, const Value& value) {
  const Option* open = options.find(open_option_for(key));
  if (open == nullptr || options.find(key) != nullptr) {
    return;
  }
  const bool is_list = value.holds<Value::List>();
  const Value& item = is_list && !value.list().empty() ? value.list().front() : value;
  const OptionType type = item.holds<bool>()      ? OptionType::boolean
                          : item.holds<int64_t>() ? OptionType::integer
                          : item.holds<double>()  ? OptionType::real
                                                  : OptionType::string;
  Option& option = options.declare(key, type, open->help()).on_resume(open->on_resume());
  if (is_list) {
    option.list();
  }
}

void assign(Options& options, std::string_view name, const Setting& setting) {
  const Option& option = *options.find(name);
  if (setting.value.empty()) {
    throw Refusal(std::format("{} ({}): expected {}, not a table", setting.key, setting.origin,
                              option.describe_values()));
  }
  if (option.is_only_on_command_line() && setting.origin != command_line_origin) {
    refuse(setting, std::format("it names a program, which no file may do; give it as --{}=PATH",
                                setting.key));
  }
  if (option.type() == OptionType::path) {
    refuse_secrets_in_urls(setting);
  }
  check_needless_quotes(options, option, setting);
  options.set(name, read_for(option, setting), setting.origin);
  if (option.type() == OptionType::path) {
    for (const std::string& text : options.strings(name)) {
      if (sdk::is_url(text) && !takes_url(option, text)) {
        std::vector<std::string> taken;
        std::ranges::copy_if(option.words(), std::back_inserter(taken), sdk::is_url);
        options.refuse(name, std::string(sdk::url_in_place_of_path) +
                                 (taken.empty() ? ""
                                                : ". The only URLs that it takes begin with " +
                                                      sdk::join(taken, ", ")));
      }
    }
    options.set(name, with_absolute_paths(option, options.value(name), setting.base),
                setting.origin);
  }
  if (sdk::find_invalid_utf8(options.value(name).to_toml())) {
    options.refuse(name, "this is not in UTF-8, so the run could not record it; use another name");
  }
}

}  // namespace trainer
