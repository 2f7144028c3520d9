#include <trainer/api/options.h>

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <format>
#include <mutex>
#include <set>
#include <stdexcept>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

namespace trainer {
namespace {

struct Bound {
  double value = 0;
  bool inclusive = true;
};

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
  // Beyond 2^53 a real may already be another number than the one that was written.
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

struct Option::Fields {
  std::string name;
  OptionType type = OptionType::string;
  std::string help;
  Value default_value;
  std::string default_source;
  std::optional<Bound> lower;
  std::optional<Bound> upper;
  std::vector<std::string> words;
  bool is_list = false;
  std::optional<size_t> list_size;
  OnResume on_resume = OnResume::applies;
  bool is_per_start = false;
  Value former_value;
  bool is_per_host = false;
  bool affects_rounding = false;
  AlsoFor also_for = AlsoFor::nothing;

  std::optional<Value> word(const Value& value) const {
    if (value.holds<std::string>()) {
      for (const std::string& accepted : words) {
        if (accepted.size() == value.string().size() &&
            strcasecmp(accepted.c_str(), value.string().c_str()) == 0) {
          return accepted;
        }
      }
    }
    return std::nullopt;
  }

  bool in_range(double number) const {
    return (!lower || number > lower->value || (lower->inclusive && number == lower->value)) &&
           (!upper || number < upper->value || (upper->inclusive && number == upper->value));
  }

  std::optional<Value> item(const Value& value) const {
    const bool numeric = type == OptionType::integer || type == OptionType::real;
    if (std::optional<Value> found = word(value); found && !(numeric && is_list)) {
      return found;
    }
    std::optional<Value> typed = as_type(value, type);
    return typed && numeric && !in_range(typed->real()) ? std::nullopt : typed;
  }

  std::string describe_range() const {
    std::string text;
    if (lower) {
      text = std::format(" {} {}", lower->inclusive ? "of at least" : "above", lower->value);
    }
    if (upper) {
      const std::string_view at_most = lower ? "at most" : "of at most";
      text += std::format("{} {} {}", lower ? " and" : "", upper->inclusive ? at_most : "below",
                          upper->value);
    }
    return text;
  }

  std::string describe_item() const {
    switch (type) {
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
    return alternatives(words);
  }
};

Option::Option(std::string name, OptionType type, std::string help)
    : fields_(std::make_unique<Fields>(
          Fields{.name = std::move(name), .type = type, .help = std::move(help)})) {}

Option::~Option() = default;

Option& Option::by_default(Value value) {
  std::optional<Value> valid = canonical(value);
  fields_->default_value = valid ? std::move(*valid) : std::move(value);
  return *this;
}

Option& Option::by_default_from(std::string description) {
  fields_->default_source = std::move(description);
  return *this;
}

Option& Option::per_start() {
  fields_->is_per_start = true;
  return *this;
}

bool Option::is_per_start() const {
  return fields_->is_per_start;
}

Option& Option::formerly(Value value) {
  fields_->former_value = std::move(value);
  return *this;
}

const Value& Option::former_value() const {
  return fields_->former_value;
}

Option& Option::per_host() {
  fields_->is_per_host = true;
  return *this;
}

bool Option::is_per_host() const {
  return fields_->is_per_host;
}

Option& Option::affects_rounding() {
  fields_->affects_rounding = true;
  return *this;
}

bool Option::does_affect_rounding() const {
  return fields_->affects_rounding;
}

Option& Option::also_for(AlsoFor use) {
  fields_->also_for = use;
  return *this;
}

AlsoFor Option::also_for() const {
  return fields_->also_for;
}

Option& Option::at_least(double bound) {
  fields_->lower = {bound, true};
  return *this;
}

Option& Option::above(double bound) {
  fields_->lower = {bound, false};
  return *this;
}

Option& Option::at_most(double bound) {
  fields_->upper = {bound, true};
  return *this;
}

Option& Option::below(double bound) {
  fields_->upper = {bound, false};
  return *this;
}

// `words` and `list` change the canonical form of a default that was given before them.
Option& Option::words(std::vector<std::string> accepted) {
  fields_->words = std::move(accepted);
  return by_default(fields_->default_value);
}

Option& Option::list(std::optional<size_t> size) {
  fields_->is_list = true;
  fields_->list_size = size;
  return by_default(fields_->default_value);
}

Option& Option::on_resume(OnResume rule) {
  fields_->on_resume = rule;
  return *this;
}

const std::string& Option::name() const {
  return fields_->name;
}

OptionType Option::type() const {
  return fields_->type;
}

const std::string& Option::help() const {
  return fields_->help;
}

const Value& Option::default_value() const {
  return fields_->default_value;
}

const std::vector<std::string>& Option::words() const {
  return fields_->words;
}

OnResume Option::on_resume() const {
  return fields_->on_resume;
}

std::string Option::describe_values() const {
  std::string text = fields_->describe_item();
  if (fields_->list_size) {
    text = std::format("a list of {} values, each {}", *fields_->list_size, text);
  } else if (fields_->is_list) {
    text += ", or a list of such";
  }
  if (type() != OptionType::choice && !words().empty()) {
    text += ", or " + alternatives(words());
  }
  return text;
}

std::string Option::describe_default() const {
  if (!fields_->default_source.empty()) {
    return fields_->default_source;
  }
  return default_value().holds<std::string>() ? default_value().string()
                                              : default_value().to_toml();
}

std::optional<Value> Option::canonical(const Value& value) const {
  if (value.empty()) {
    return std::nullopt;
  }
  if (!fields_->is_list) {
    return fields_->item(value);
  }
  if (std::optional<Value> word = fields_->word(value); word && type() != OptionType::choice) {
    return word;
  }
  Value::List items = items_of(value);
  if (items.size() != fields_->list_size.value_or(items.size())) {
    return std::nullopt;
  }
  for (Value& item : items) {
    std::optional<Value> valid = fields_->item(item);
    if (!valid) {
      return std::nullopt;
    }
    item = std::move(*valid);
  }
  return Value(std::move(items));
}

struct Options::Fields {
  struct Entry {
    std::unique_ptr<Option> option;
    /// Empty while the default is in force.
    Value value;
    /// Absent unless the user gave a value.
    std::optional<std::string> origin;
    bool is_derived = false;
    bool may_be_derived = false;
  };

  std::string section;
  std::vector<Entry> entries;
  std::deque<Tables> tables;

  Entry* find(std::string_view name) {
    const auto found = std::ranges::find_if(
        entries, [name](const Entry& entry) { return entry.option->name() == name; });
    return found == entries.end() ? nullptr : &*found;
  }

  Entry& at(std::string_view name) {
    Entry* entry = find(name);
    if (entry == nullptr) {
      throw std::logic_error(std::format("the option {}.{} was not declared", section, name));
    }
    return *entry;
  }

  [[noreturn]] void refuse(std::string_view name, const Value& value, std::string_view origin,
                           std::string_view reason) const {
    const std::string shown =
        value.empty() ? "" : std::format(" = {} ({})", value.to_toml(), origin);
    throw Refusal(std::format("{}.{}{}: {}", section, name, shown, reason));
  }
};

Options::Options(std::string section) : fields_(std::make_unique<Fields>()) {
  fields_->section = std::move(section);
}

Options::~Options() = default;

Option& Options::declare(std::string name, OptionType type, std::string help) {
  if (find(name) != nullptr) {
    throw std::logic_error(std::format("the option {}.{} was declared twice", section(), name));
  }
  fields_->entries.push_back({std::make_unique<Option>(std::move(name), type, std::move(help))});
  return *fields_->entries.back().option;
}

Tables& Options::declare_tables(std::string name, std::string help) {
  return fields_->tables.emplace_back(Tables{.name = std::move(name), .help = std::move(help)});
}

const std::vector<Tables::Entry>& Options::tables(std::string_view name) const {
  const auto found = std::ranges::find(fields_->tables, name, &Tables::name);
  if (found == fields_->tables.end()) {
    throw std::logic_error(std::format("the tables {}.{} were not declared", section(), name));
  }
  return found->entries;
}

std::vector<Tables*> Options::declared_tables() const {
  std::vector<Tables*> result;
  for (Tables& tables : fields_->tables) {
    result.push_back(&tables);
  }
  return result;
}

std::string Options::origin(std::string_view name) const {
  return fields_->at(name).origin.value_or("the default");
}

bool Options::has(std::string_view name) const {
  return !value(name).empty();
}

bool Options::was_set(std::string_view name) const {
  return fields_->at(name).origin.has_value();
}

bool Options::is(std::string_view name, std::string_view word) const {
  return items_of(value(name)) == Value::List(1, word);
}

const Value& Options::value(std::string_view name) const {
  const Fields::Entry& entry = fields_->at(name);
  return entry.value.empty() ? entry.option->default_value() : entry.value;
}

bool Options::boolean(std::string_view name) const {
  return value(name).boolean();
}

int64_t Options::integer(std::string_view name) const {
  return value(name).integer();
}

double Options::real(std::string_view name) const {
  return value(name).real();
}

const std::string& Options::string(std::string_view name) const {
  return value(name).string();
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
  Fields::Entry& entry = fields_->at(name);
  if (!choice.empty() && (!has(name) || is(name, "auto"))) {
    // A recorded choice is read back as input, so it has to be one that a user could give.
    std::optional<Value> valid = entry.option->canonical(choice);
    if (!valid) {
      fields_->refuse(name, choice, "derived from other options",
                      "expected " + entry.option->describe_values());
    }
    entry.value = std::move(*valid);
    entry.is_derived = true;
  } else if (entry.may_be_derived && entry.option->canonical(choice) == entry.value) {
    entry.is_derived = true;
  }
  return value(name);
}

bool Options::is_derived(std::string_view name) const {
  return fields_->at(name).is_derived;
}

void Options::mark_as_possibly_derived(std::string_view name) {
  fields_->at(name).may_be_derived = true;
}

// A command builds its configuration several times.
void Options::warn_of_no_effect(std::string_view name, std::string_view reason) const {
  static std::mutex mutex;
  static std::set<std::string> given;
  const Fields::Entry& entry = fields_->at(name);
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
  fields_->refuse(name, value(name), origin(name), reason);
}

const std::string& Options::section() const {
  return fields_->section;
}

std::vector<const Option*> Options::declared() const {
  std::vector<const Option*> result;
  result.reserve(fields_->entries.size());
  for (const Fields::Entry& entry : fields_->entries) {
    result.push_back(entry.option.get());
  }
  return result;
}

const Option* Options::find(std::string_view name) const {
  const Fields::Entry* entry = fields_->find(name);
  return entry == nullptr ? nullptr : entry->option.get();
}

void Options::set(std::string_view name, const Value& value, std::string origin) {
  Fields::Entry& entry = fields_->at(name);
  std::optional<Value> valid = entry.option->canonical(value);
  if (!valid) {
    fields_->refuse(name, value, origin, "expected " + entry.option->describe_values());
  }
  entry.value = std::move(*valid);
  entry.origin = std::move(origin);
  entry.is_derived = entry.may_be_derived = false;
}

}  // namespace trainer
