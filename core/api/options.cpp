#include <trainer/api/options.h>

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <mutex>
#include <set>
#include <stdexcept>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

namespace trainer {
namespace {

std::string alternatives(const std::vector<std::string>& words) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) {
      text += i + 1 == words.size() ? " or " : ", ";
    }
    text += words[i];
  }
  return text;
}

std::optional<Value> as_integer(const Value& value) {
  if (value.holds<int64_t>()) {
    return value;
  }
  // Beyond 2^53 a float may already be another number than the one that was written.
  if (value.holds<double>() && std::abs(value.real()) <= 0x1p53 &&
      std::trunc(value.real()) == value.real()) {
    return static_cast<int64_t>(value.real());
  }
  return std::nullopt;
}

std::optional<Value> as_type(const Value& value, OptionType type) {
  switch (type) {
    case OptionType::boolean:
      return value.holds<bool>() ? std::optional(value) : std::nullopt;
    case OptionType::integer:
      return as_integer(value);
    case OptionType::real:
      if ((value.holds<int64_t>() || value.holds<double>()) && std::isfinite(value.real())) {
        return value.real();
      }
      break;
    case OptionType::string:
      return value.holds<std::string>() ? std::optional(value) : std::nullopt;
    case OptionType::path:
      if (value.holds<std::string>() && !value.string().empty() &&
          value.string().find('\0') == std::string::npos) {
        return value;
      }
      break;
    case OptionType::choice:
      break;
  }
  return std::nullopt;
}

Value::List items_of(const Value& value) {
  if (value.holds<Value::List>()) {
    return value.list();
  }
  return value.empty() ? Value::List() : Value::List(1, value);
}

}  // namespace

std::optional<Value> Option::word(const Value& value) const {
  if (value.holds<std::string>()) {
    for (const std::string& accepted : words_) {
      if (accepted.size() == value.string().size() &&
          strcasecmp(accepted.c_str(), value.string().c_str()) == 0) {
        return accepted;
      }
    }
  }
  return std::nullopt;
}

bool Option::in_range(double number) const {
  return (!lower_ || number > lower_->value || (lower_->inclusive && number == lower_->value)) &&
         (!upper_ || number < upper_->value || (upper_->inclusive && number == upper_->value));
}

std::optional<Value> Option::item(const Value& value) const {
  const bool numeric = type_ == OptionType::integer || type_ == OptionType::real;
  if (std::optional<Value> found = word(value); found && !(numeric && is_list_)) {
    return found;
  }
  std::optional<Value> typed = as_type(value, type_);
  return typed && numeric && !in_range(typed->real()) ? std::nullopt : typed;
}

std::string Option::describe_range() const {
  std::string text;
  if (lower_) {
    text = std::format(" {} {}", lower_->inclusive ? "of at least" : "above", lower_->value);
  }
  if (upper_) {
    const std::string_view at_most = lower_ ? "at most" : "of at most";
    text += std::format("{} {} {}", lower_ ? " and" : "", upper_->inclusive ? at_most : "below",
                        upper_->value);
  }
  return text;
}

std::string Option::describe_item() const {
  switch (type_) {
    case OptionType::boolean:
      return "true or false";
    case OptionType::integer:
      return "an integer" + describe_range();
    case OptionType::real:
      return "a number" + describe_range();
    case OptionType::string:
      return "a string";
    case OptionType::path:
      return "a path";
    case OptionType::choice:
      break;
  }
  return alternatives(words_);
}

Option& Option::by_default(Value value) {
  std::optional<Value> valid = canonical(value);
  default_value_ = valid ? std::move(*valid) : std::move(value);
  return *this;
}

Option& Option::also_for(OptionUse use) {
  uses_[use] = true;
  return use == OptionUse::reading ? also_for(OptionUse::translating) : *this;
}

bool Option::affects(OptionUse use, bool by_default) const {
  return uses_.contains(use) ? uses_.at(use) : by_default;
}

Option& Option::solves(RunProblem problem, std::string advice) {
  advice_[problem] = std::move(advice);
  return *this;
}

// `words` and `list` change the canonical form of a default that was given before them.
Option& Option::words(std::vector<std::string> accepted) {
  words_ = std::move(accepted);
  return by_default(default_value_);
}

Option& Option::list(std::optional<size_t> size) {
  is_list_ = true;
  list_size_ = size;
  return by_default(default_value_);
}

std::string Option::describe_values() const {
  std::string text = describe_item();
  if (list_size_) {
    text = std::format("a list of {} values, each {}", *list_size_, text);
  } else if (is_list_) {
    text += ", or a list of such";
  }
  if (type() != OptionType::choice && !words().empty()) {
    text += ", or " + alternatives(words());
  }
  return text;
}

std::string Option::describe_default() const {
  if (!default_source_.empty()) {
    return default_source_;
  }
  return default_value().holds<std::string>() ? default_value().string()
                                              : default_value().to_toml();
}

std::optional<Value> Option::canonical(const Value& value) const {
  if (value.empty()) {
    return std::nullopt;
  }
  if (!is_list_) {
    return item(value);
  }
  if (std::optional<Value> found = word(value); found && type() != OptionType::choice) {
    return found;
  }
  Value::List items = items_of(value);
  if (items.size() != list_size_.value_or(items.size())) {
    return std::nullopt;
  }
  for (Value& one : items) {
    std::optional<Value> valid = item(one);
    if (!valid) {
      return std::nullopt;
    }
    one = std::move(*valid);
  }
  return Value(std::move(items));
}

const Options::Entry& Options::at(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  if (found == entries_.end()) {
    throw std::logic_error(std::format("the option {}.{} was not declared", section_, name));
  }
  return *found;
}

Options::Entry& Options::at(std::string_view name) {
  return const_cast<Entry&>(std::as_const(*this).at(name));
}

void Options::refuse_value(std::string_view name, const Value& value, std::string_view origin,
                           std::string_view reason) const {
  const std::string shown = value.empty() ? "" : std::format(" = {} ({})", value.to_toml(), origin);
  throw Refusal(std::format("{}.{}{}: {}", section_, name, shown, reason));
}

Option& Options::declare(std::string name, OptionType type, std::string help) {
  if (find(name) != nullptr) {
    throw std::logic_error(std::format("the option {}.{} was declared twice", section(), name));
  }
  entries_.push_back({std::make_unique<Option>(std::move(name), type, std::move(help))});
  return *entries_.back().option;
}

Tables& Options::declare_tables(std::string name, std::string help) {
  return tables_.emplace_back(Tables{.name = std::move(name), .help = std::move(help)});
}

const std::vector<Tables::Entry>& Options::tables(std::string_view name) const {
  const auto found = std::ranges::find(tables_, name, &Tables::name);
  if (found == tables_.end()) {
    throw std::logic_error(std::format("the tables {}.{} were not declared", section(), name));
  }
  return found->entries;
}

std::vector<Tables*> Options::declared_tables() const {
  std::vector<Tables*> result;
  result.reserve(tables_.size());
  for (Tables& tables : tables_) {
    result.push_back(&tables);
  }
  return result;
}

bool Options::is(std::string_view name, std::string_view word) const {
  return items_of(value(name)) == Value::List(1, word);
}

const Value& Options::value(std::string_view name) const {
  const Entry& entry = at(name);
  return entry.value.empty() ? entry.option->default_value() : entry.value;
}

std::vector<double> Options::reals(std::string_view name) const {
  std::vector<double> result;
  for (const Value& item : items_of(value(name))) {
    result.push_back(item.real());
  }
  return result;
}

std::vector<std::string> Options::strings(std::string_view name) const {
  std::vector<std::string> result;
  for (const Value& item : items_of(value(name))) {
    result.push_back(item.string());
  }
  return result;
}

const Value& Options::resolve(std::string_view name, const Value& choice) {
  Entry& entry = at(name);
  if (!choice.empty() && (!has(name) || is(name, "auto"))) {
    // A recorded choice is read back as input, so it has to be one that a user could give.
    std::optional<Value> valid = entry.option->canonical(choice);
    if (!valid) {
      refuse_value(name, choice, "derived from other options",
                   "expected " + entry.option->describe_values());
    }
    entry.value = std::move(*valid);
    entry.is_derived = true;
  } else if (entry.may_be_derived && entry.option->canonical(choice) == entry.value) {
    entry.is_derived = true;
  }
  return value(name);
}

// A command builds its configuration several times.
void Options::warn_of_no_effect(std::string_view name, std::string_view reason) const {
  static std::mutex mutex;
  static std::set<std::string> given;
  const Entry& entry = at(name);
  if (!entry.origin || entry.may_be_derived || entry.value == entry.option->default_value()) {
    return;
  }
  const std::string warning = std::format("{}.{} = {} ({}): it has no effect {}", section(), name,
                                          entry.value.to_toml(), *entry.origin, reason);
  if (const std::scoped_lock lock(mutex); given.insert(warning).second) {
    log::warning(warning);
  }
}

void Options::refuse(std::string_view name, std::string_view reason) const {
  refuse_value(name, value(name), origin(name), reason);
}

std::vector<const Option*> Options::declared() const {
  std::vector<const Option*> result;
  result.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    result.push_back(entry.option.get());
  }
  return result;
}

const Option* Options::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  return found == entries_.end() ? nullptr : found->option.get();
}

void Options::set(std::string_view name, const Value& value, std::string origin) {
  Entry& entry = at(name);
  std::optional<Value> valid = entry.option->canonical(value);
  if (!valid) {
    refuse_value(name, value, origin, "expected " + entry.option->describe_values());
  }
  entry.value = std::move(*valid);
  entry.origin = std::move(origin);
  entry.is_derived = entry.may_be_derived = false;
}

}  // namespace trainer
