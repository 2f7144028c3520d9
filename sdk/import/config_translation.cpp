#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/import/config_translation.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/url.h>

namespace trainer::sdk {
namespace {

bool is_nothing(const Value& value) {
  return value.empty() || value == Value(Value::List());
}

bool is_numeric(const Value& value) {
  return value.holds<int64_t>() || value.holds<double>();
}

/// Converts a value to the type of `like` where Python's readers would; otherwise returns an empty
/// one.
Value converted(const Value& value, const Value& like) {
  if (like.holds<std::string>()) {
    return is_numeric(value) ? value.to_toml() : value.holds<std::string>() ? value : Value();
  }
  if (like.holds<bool>()) {
    if (value.holds<std::string>()) {
      const std::string word = lower_case(value.string());
      return word == "true" || word == "false" ? Value(word == "true") : Value();
    }
    return value.holds<bool>()                      ? value
           : value == Value(0) || value == Value(1) ? Value(value == Value(1))
                                                    : Value();
  }
  if (value.holds<int64_t>()) {
    return value;
  }
  double number = value.holds<double>() ? value.real() : NAN;
  if (value.holds<std::string>()) {
    const std::string_view text = value.string();
    number = std::from_chars(text.begin(), text.end(), number).ptr == text.end() ? number : NAN;
  }
  if (like.holds<double>()) {
    return std::isnan(number) ? Value() : number;
  }
  constexpr double largest_exact = 1e15;
  return number == std::trunc(number) && std::abs(number) < largest_exact
             ? Value(static_cast<int64_t>(number))
             : Value();
}

Value with_numbers_read(const Value& value) {
  if (value.holds<Value::List>()) {
    Value::List items(value.list().size());
    std::ranges::transform(value.list(), items.begin(), with_numbers_read);
    return items;
  }
  const bool is_whole =
      value.holds<std::string>() && value.string().find_first_of(".eE") == std::string::npos;
  const Value number =
      value.holds<std::string>() ? converted(value, is_whole ? Value(0) : Value(0.0)) : Value();
  return number.empty() ? value : number;
}

bool are_alike(const Value& value, const Value& usual) {
  if (usual.empty() || usual.holds<Value::List>()) {
    return value == usual;
  }
  const Value typed = converted(value, is_numeric(usual) ? Value(0.0) : usual);
  if (typed.holds<std::string>()) {
    return lower_case(typed.string()) == lower_case(usual.string());
  }
  return is_numeric(typed) ? typed.real() == usual.real() : typed == usual;
}

bool is_matched_by(const std::string& key, const std::string& glob) {
  return ::fnmatch(glob.c_str(), key.c_str(), 0) == 0 ||
         ::fnmatch((glob + ".*").c_str(), key.c_str(), 0) == 0;
}

}  // namespace

ConfigTranslation::ConfigTranslation(std::string system, ForeignKeys keys)
    : keys_(std::move(keys)), result_{.system = std::move(system)} {}

std::vector<std::string> ConfigTranslation::branch(const std::string& key) const {
  std::vector<std::string> found(keys_.count(key), key);
  const auto end = keys_.lower_bound(key + '/');
  for (auto next = keys_.lower_bound(key + '.'); next != end; ++next) {
    found.push_back(next->first);
  }
  return found;
}

bool ConfigTranslation::has(const std::string& key) const {
  return std::ranges::any_of(branch(key),
                             [&](const std::string& one) { return !is_nothing(peek(one)); });
}

Value ConfigTranslation::peek(const std::string& key) const {
  const auto found = keys_.find(key);
  return found == keys_.end() ? Value() : found->second.value;
}

std::vector<std::string> ConfigTranslation::children(const std::string& key) const {
  std::set<std::pair<size_t, std::string>> parts;
  for (const std::string& one : branch(key)) {
    if (one != key) {
      const std::string part = split(one.substr(key.size() + 1), '.').front();
      const bool is_index = part.find_first_not_of("0123456789") == std::string::npos;
      parts.emplace(is_index ? part.size() : 0, part);
    }
  }
  std::vector<std::string> names(parts.size());
  std::ranges::transform(parts, names.begin(), [](const auto& part) { return part.second; });
  return names;
}

Value ConfigTranslation::take(const std::string& key) {
  known_.insert(key);
  answered_.insert(key);
  return peek(key);
}

Value ConfigTranslation::take_typed(const std::string& key, const Value& fallback,
                                    std::string_view type) {
  const Value value = take(key);
  if (Value typed = converted(value, fallback); !typed.empty()) {
    return typed;
  }
  if (has(key)) {
    refuse(key, std::format("it must be {}", type));
  }
  return fallback;
}

bool ConfigTranslation::boolean(const std::string& key, bool fallback) {
  return take_typed(key, fallback, "true or false").boolean();
}

int64_t ConfigTranslation::integer(const std::string& key, int64_t fallback) {
  return take_typed(key, fallback, "a whole number").integer();
}

double ConfigTranslation::real(const std::string& key, double fallback) {
  return take_typed(key, fallback, "a number").real();
}

std::string ConfigTranslation::text(const std::string& key, const std::string& fallback) {
  return take_typed(key, fallback, "text").string();
}

std::vector<std::string> ConfigTranslation::texts(const std::string& key) {
  const Value value = take(key);
  Value::List given =
      value.holds<Value::List>() ? value.list() : Value::List(value.empty() ? 0 : 1, value);
  for (size_t index = 0; keys_.contains(std::format("{}.{}", key, index)); ++index) {
    given.push_back(take(std::format("{}.{}", key, index)));
  }
  std::vector<std::string> items;
  for (const Value& item : given) {
    if (const Value typed = converted(item, ""); !typed.empty()) {
      items.push_back(typed.string());
    } else {
      refuse(key, "it must be text, or a list of texts");
    }
  }
  return items;
}

std::filesystem::path ConfigTranslation::as_path(const std::string& key, const std::string& text) {
  if (is_url(text)) {
    refuse(key, std::format("{}, as {}=PATH", url_in_place_of_path, key));
  }
  return absolute_path(text.empty() ? "." : text);
}

std::vector<std::filesystem::path> ConfigTranslation::paths(const std::string& key) {
  std::vector<std::filesystem::path> all;
  for (const std::string& one : texts(key)) {
    all.push_back(as_path(key, one));
  }
  return all;
}

std::filesystem::path ConfigTranslation::path(const std::string& key) {
  const std::string given = text(key);
  return given.empty() ? std::filesystem::path() : as_path(key, given);
}

void ConfigTranslation::set(const std::string& ours, Value value, const std::string& source) {
  if (!value.empty()) {
    std::erase_if(result_.options, [&](const ImportedOption& one) { return one.key == ours; });
    result_.options.push_back({ours, std::move(value), source});
  }
}

void ConfigTranslation::carry(const std::string& theirs, const std::string& ours,
                              const Value& fallback) {
  const Value value = with_numbers_read(take(theirs));
  const std::string name = theirs.substr(theirs.rfind('.') + 1);
  set(ours, value.empty() ? fallback : value, value.empty() ? "the default of " + name : name);
}

Value ConfigTranslation::option(const std::string& ours) const {
  const auto found = std::ranges::find(result_.options, ours, &ImportedOption::key);
  return found == result_.options.end() ? Value() : found->value;
}

void ConfigTranslation::require(const std::string& key, const Value& usual,
                                std::string_view lacking_feature) {
  if (const Value value = take(key); has(key) && (value.empty() || !are_alike(value, usual))) {
    refuse(key, std::format("trainer lacks {}", lacking_feature));
  }
}

void ConfigTranslation::refuse(const std::string& key, std::string_view reason) {
  const std::vector<std::string> keys = branch(key);
  answered_.insert(keys.begin(), keys.end());
  const Value value = peek(key);
  const std::string origin = keys.empty() ? "" : keys_.at(keys.front()).origin;
  refusals_.try_emplace(key,
                        std::format("{}{}{}: {}", key, value.empty() ? "" : " = " + value.to_toml(),
                                    origin.empty() ? "" : " (" + origin + ')', reason));
}

void ConfigTranslation::pass_over(std::string_view globs, const std::string& reason,
                                  const std::string& prefix) {
  std::vector<std::string> each = split(globs, ' ');
  for (std::string& glob : each) {
    glob.insert(0, prefix);
  }
  known_.insert(each.begin(), each.end());
  for (const auto& entry : keys_) {
    const std::string& key = entry.first;
    const auto matches = [&](const std::string& glob) { return is_matched_by(key, glob); };
    if (!answered_.contains(key) && std::ranges::any_of(each, matches)) {
      answered_.insert(key);
      const auto same = std::ranges::find(result_.idle, reason, &IdleKeys::reason);
      (same != result_.idle.end() ? *same : result_.idle.emplace_back(IdleKeys{reason}))
          .keys.push_back(key);
    }
  }
}

void ConfigTranslation::note(std::string sentence) {
  if (std::ranges::count(result_.notes, sentence) == 0) {
    result_.notes.push_back(std::move(sentence));
  }
}

void ConfigTranslation::check(std::string_view trouble) const {
  std::string lines;
  for (const auto& [key, line] : refusals_) {
    lines += "\n  " + line;
  }
  if (!lines.empty()) {
    throw Refusal(std::format("{}:{}", trouble, lines));
  }
}

ImportedConfig ConfigTranslation::finish(std::string_view trouble) && {
  constexpr size_t most_suggestions = 100;
  constexpr size_t largest_typo = 3;
  const std::vector<std::string> known(known_.begin(), known_.end());
  IdleKeys unset{"They have no value"};
  for (const auto& [key, foreign] : keys_) {
    if (answered_.contains(key)) {
      continue;
    }
    if (is_nothing(foreign.value)) {
      unset.keys.push_back(key);
      continue;
    }
    const std::string near = refusals_.size() < most_suggestions ? nearest(key, known) : "";
    refuse(key, !near.empty() && edit_distance(key, near) <= largest_typo
                    ? std::format("unknown key; did you mean {}?", near)
                    : "unknown key, which may change the result; if it does not, set it to null");
  }
  check(trouble);
  if (!unset.keys.empty()) {
    result_.idle.push_back(std::move(unset));
  }
  return std::move(result_);
}

}  // namespace trainer::sdk
