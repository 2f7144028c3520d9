#include "schedules.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <numbers>
#include <utility>

namespace trainer::transforms {
namespace {

struct Fields {
  std::vector<std::string> required;
  std::string optional;
};

const std::map<std::string, Fields>& fields_by_type() {
  static const std::map<std::string, Fields> types{{"constant", {{"value"}}},
                                                   {"linear", {{"init", "slope"}}},
                                                   {"exp", {{"init", "gamma"}, "final"}},
                                                   {"power", {{"init", "beta"}}},
                                                   {"cosine", {{"init", "half_period"}, "minimum"}},
                                                   {"cycling", {{"values"}}}};
  return types;
}

/// Of the option `key` and those in its table, the ones with a value.
std::vector<std::string> given_under(const Options& options, const std::string& key) {
  std::vector<std::string> given;
  for (const Option* option : options.declared()) {
    const std::string& name = option->name();
    if ((name == key || name.starts_with(key + '.')) && options.has(name)) {
      given.push_back(name);
    }
  }
  return given;
}

void check_fields(const Options& options, const std::string& key, const std::string& type) {
  const Fields& fields = fields_by_type().at(type);
  for (const std::string& name : given_under(options, key)) {
    const std::string field = name.substr(key.size() + 1);
    if (field != "type" && field != fields.optional &&
        std::ranges::count(fields.required, field) == 0) {
      options.refuse(name, std::format("the type {} has no use for it; leave it out", type));
    }
  }
  for (const std::string& field : fields.required) {
    if (!options.has(key + '.' + field)) {
      options.refuse(key + ".type", std::format("it needs {}.{} too", key, field));
    }
  }
}

}  // namespace

void UpdateSchedule::declare_options(Options& options) {
  const auto declare = [&](const char* name, const char* help) -> Option& {
    return options.declare(name, OptionType::integer, help).at_least(0);
  };
  declare("update.freq", "Update the masks every N optimizer updates")
      .at_least(1)
      .by_default_from("1");
  declare("update.start", "The optimizer update after which the masks first change")
      .by_default_from("0");
  declare("update.stop", "The optimizer update from which the masks no longer change");
  declare(
      "update.steps",
      "Instead of freq, start and stop: the exact optimizer updates after which the masks change")
      .list();
}

std::optional<std::string> UpdateSchedule::given_in(const Options& options) {
  return ValueSchedule::given_in(options, "update");
}

UpdateSchedule::UpdateSchedule(const Options& options) {
  const std::vector<std::string> given = given_under(options, "update");
  if (options.has("update.steps")) {
    if (given.size() > 1) {
      options.refuse(given.front(), "update.steps lists every update; leave out one of the two");
    }
    std::set<int64_t>& listed = listed_.emplace();
    for (const Value& step : options.value("update.steps").list()) {
      listed.insert(step.integer());
    }
    if (listed.empty()) {
      options.refuse("update.steps", "list at least one");
    }
  } else if (options.has("update.freq")) {
    period_ = options.integer("update.freq");
    start_ = options.has("update.start") ? options.integer("update.start") : start_;
    stop_ = options.has("update.stop") ? options.integer("update.stop") : stop_;
    if (stop_ <= start_) {
      options.refuse("update.stop", "the masks would never change; make it more than update.start");
    }
  } else if (!given.empty()) {
    options.refuse(given.front(), "it needs update.freq too");
  }
}

bool UpdateSchedule::includes(int64_t update) const {
  return count_before(update + 1) > count_before(update);
}

int64_t UpdateSchedule::count_before(int64_t update) const {
  if (listed_) {
    return std::distance(listed_->begin(), listed_->lower_bound(update));
  }
  const int64_t span = std::min(update, stop_) - start_;
  return span > 0 ? ((span - 1) / period_) + 1 : 0;
}

void ValueSchedule::declare_options(Options& options, const std::string& key,
                                    const std::string& help) {
  const auto declare = [&](const char* field, const char* its_help) -> Option& {
    return options.declare(key + field, OptionType::real, its_help);
  };
  declare("", (help + "; a list gives one for each update of the masks").c_str())
      .at_least(0)
      .at_most(1)
      .list();
  options
      .declare(
          key + ".type", OptionType::choice,
          "Instead of a number or a list: the kind of schedule, a function of the update count u")
      .words({"constant", "linear", "exp", "power", "cosine", "cycling"});
  declare(".value", "constant: the value").at_least(0).at_most(1);
  declare(".values", "cycling: the values to cycle through").at_least(0).at_most(1).list();
  declare(".init", "The value at u = 0").at_least(0).at_most(1);
  declare(".slope", "linear: init + slope u");
  declare(".gamma", "exp: final - (final - init) exp(gamma u)");
  declare(".final", "exp: the limit that a negative gamma approaches").by_default_from("1");
  declare(".beta", "power: init beta^u").at_least(0);
  declare(".half_period", "cosine: the updates from init down to minimum").above(0);
  declare(".minimum", "cosine: the lowest value").by_default_from("0");
}

std::optional<std::string> ValueSchedule::given_in(const Options& options, const std::string& key) {
  const std::vector<std::string> given = given_under(options, key);
  return given.empty() ? std::nullopt : std::optional(given.front());
}

ValueSchedule::ValueSchedule(const Options& options, std::string key)
    : options_(&options), key_(std::move(key)) {
  const std::vector<std::string> given = given_under(options, key_);
  std::string list = key_;
  if (options.has(key_) && given.size() > 1) {
    options.refuse(given[1], key_ + " is a number or a list already; give either that or a table");
  }
  if (!options.has(key_)) {
    if (!options.has(key_ + ".type")) {
      options.refuse(given.at(0), std::format("it needs {}.type too", key_));
    }
    type_ = options.string(key_ + ".type");
    check_fields(options, key_, type_);
    list += ".values";
  }
  values_ = type_ == "constant" ? std::vector{options.real(key_ + ".value")} : options.reals(list);
  if (options.has(list) && values_.empty()) {
    options.refuse(list, "give at least one value");
  }
}

float ValueSchedule::number(const char* field, float otherwise) const {
  return options_->has(key_ + field) ? static_cast<float>(options_->real(key_ + field)) : otherwise;
}

// In fp32, as Model Zoo: the last bit can decide how many elements are kept.
float ValueSchedule::at(int64_t update, int64_t mask_updates) const {
  if (!values_.empty()) {
    return static_cast<float>(values_[mask_updates % std::ssize(values_)]);
  }
  const auto time = static_cast<float>(update);
  const float first = number(".init");
  float value = first + (number(".slope") * time);
  if (type_ == "exp") {
    const float last = number(".final", 1);
    value = last - ((last - first) * std::exp(number(".gamma") * time));
  } else if (type_ == "power") {
    value = first * std::pow(number(".beta"), time);
  } else if (type_ == "cosine") {
    const float lowest = number(".minimum");
    const float turn = std::cos(std::numbers::pi_v<float> * time / number(".half_period"));
    value = lowest + ((first - lowest) * (1 + turn) / 2);
  }
  // Zero times an overflow is a NaN.
  return std::isnan(value) ? first : std::clamp(value, 0.0F, 1.0F);
}

}  // namespace trainer::transforms
