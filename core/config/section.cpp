#include "config/section.h"

#include <format>

#include <trainer/api/error.h>

#include "config/assignment.h"
#include "loader/spelling.h"

namespace trainer {

Section::Section(const CoreSection& declaration)
    : kind_(declaration.kind),
      core_(std::string(declaration.name)),
      component_(std::string(declaration.name)) {
  declaration.declare(core_);
}

void Section::choose(const Setting* setting, Catalog& catalog) {
  if (!kind_) {
    return;
  }
  if (setting != nullptr) {
    assign(core_, "name", *setting);
    core_.set("name", lower_case(choice()), setting->origin);
  }
  if (kind_ == Kind::backend) {
    core_.resolve("name", "cpu");
  }
  if (kind_ == Kind::checkpointer && core_.is("name", "none")) {
    return;
  }
  try {
    factory_ = &catalog.load(*kind_, choice());
  } catch (const Refusal& refusal) {
    core_.refuse("name", refusal.what());
  }
  factory_->declare(component_);
  if (component_.find("name") != nullptr) {
    core_.refuse("name", "its plugin declares an option `name`, a key that chooses the component");
  }
}

Options* Section::owner(std::string_view key) {
  if (component_.find(key) != nullptr) {
    return &component_;
  }
  return core_.find(key) != nullptr ? &core_ : nullptr;
}

const Options& Section::options_of(std::string_view key) const {
  return component_.find(key) != nullptr ? component_ : core_;
}

std::vector<std::string> Section::keys() const {
  std::vector<std::string> result;
  for (const Options* options : {&core_, &component_}) {
    for (const Option* option : options->declared()) {
      if (&options_of(option->name()) == options) {
        result.push_back(option->name());
      }
    }
  }
  return result;
}

std::string Section::to_toml() const {
  std::string text;
  for (const std::string& key : keys()) {
    if (const Value& value = options_of(key).value(key); !value.empty()) {
      text += std::format("{} = {}\n", key, value.to_toml());
    }
  }
  return text;
}

void Section::add_changes(SectionValues recorded, std::vector<OptionChange>& changes) const {
  // The options of two different components say nothing about each other.
  const bool same_component =
      !kind_ || !recorded.contains("name") || recorded.at("name") == core_.value("name");
  for (const std::string& key : keys()) {
    const Options& options = options_of(key);
    const Option& option = *options.find(key);
    const Value before = option.canonical(recorded[key]).value_or(recorded[key]);
    const Value& after = options.value(key);
    recorded.erase(key);
    // An option that the record lacks may be newer than the run, which then had its default.
    const bool unchanged = before == after || (before.empty() && after == option.default_value());
    if (!unchanged && (same_component || &options == &core_)) {
      changes.push_back({name() + '.' + key, before, after, option.on_resume()});
    }
  }
  if (same_component) {
    for (const auto& [key, before] : recorded) {
      changes.push_back({name() + '.' + key, before, {}, OnResume::applies});
    }
  }
}

}  // namespace trainer
