#include "config/section.h"

#include <algorithm>
#include <format>
#include <iterator>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

#include "config/assignment.h"

namespace trainer {

Section::Section(const CoreSection& declaration, const Catalog& catalog)
    : kind_(declaration.kind),
      core_(std::string(declaration.name)),
      component_(std::string(declaration.name)) {
  declare_core_options(declaration, catalog, core_);
}

void Section::choose(const Setting* setting, Catalog& catalog) {
  if (!kind_) {
    return;
  }
  if (setting != nullptr) {
    assign(core_, "name", *setting);
    core_.set("name", sdk::lower_case(choice()), setting->origin);
  }
  if (kind_ == Kind::backend && core_.is("name", "auto")) {
    core_.resolve("name", catalog.defaults().choose_backend(catalog));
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

void Section::choose_by(const std::vector<RoutedSetting>& settings, Catalog& catalog) {
  const auto name =
      std::ranges::find(settings.rbegin(), settings.rend(), "name", &RoutedSetting::key);
  if (name != settings.rend()) {
    choose(name->setting, catalog);
    return;
  }
  for (const DefaultComponents::Implied& implied : catalog.defaults().implied) {
    for (const RoutedSetting& routed : settings) {
      if (kind_ == implied.kind && routed.key.starts_with(implied.tables + '.')) {
        const Setting setting{.value = implied.name, .origin = routed.setting->origin};
        choose(&setting, catalog);
        return;
      }
    }
  }
  if (kind_ && !core_.has("name")) {
    throw Refusal(std::format("{} ({}) needs a `name`, which chooses the {}", this->name(),
                              settings.front().setting->origin, name_of(*kind_)));
  }
  choose(nullptr, catalog);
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

std::vector<Tables*> Section::tables() const {
  std::vector<Tables*> result = core_.declared_tables();
  if (entry_of_ == nullptr || !entry_of_->overrides) {
    std::ranges::copy(component_.declared_tables(), std::back_inserter(result));
  }
  return result;
}

bool Section::inherits(const Options& options) const {
  return entry_of_ != nullptr && entry_of_->overrides && &options == &component_;
}

Value Section::value_of(std::string_view key) const {
  const Options& options = options_of(key);
  const bool is_recorded =
      !options.find(key)->is_only_on_command_line() && (!inherits(options) || options.was_set(key));
  return is_recorded ? options.value(key) : Value();
}

void Section::add_options(const std::string& path, std::map<std::string, PlacedOption>& all) {
  for (const std::string& key : keys()) {
    Options* options = owner(key);
    all[path + '.' + key] = {options, options->find(key), inherits(*options)};
  }
  for (Section& inner : inner_) {
    inner.add_options(path + inner.name().substr(name().size()), all);
  }
}

std::string Section::to_toml(const std::string& path) const {
  std::string text;
  for (const std::string& key : keys()) {
    if (const Value value = value_of(key); !value.empty()) {
      text += std::format("{} = {}{}\n", key, value.to_toml(),
                          key != "name" && options_of(key).is_derived(key) ? derived_mark : "");
    }
  }
  for (const Section& inner : inner_) {
    const std::string its_path = path + '.' + inner.entry_of_->name;
    text += inner.entry_of_->is_single ? std::format("\n[{}]\n", its_path)
                                       : std::format("\n[[{}]]\n", its_path);
    text += inner.to_toml(its_path);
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
    const Value after = value_of(key);
    recorded.erase(key);
    // An option that the record lacks may be newer than the run.
    const bool is_default = !options.was_set(key) || after == option.default_value();
    const bool is_as_before =
        option.former_value().empty() ? is_default : after == option.former_value();
    const bool unchanged =
        before == after || (before.empty() && !inherits(options) && is_as_before);
    if (!unchanged && (same_component || &options == &core_)) {
      changes.push_back(
          {name() + '.' + key, before, after, option.on_resume(), option.does_affect_rounding()});
    }
  }
  for (const Section& inner : inner_) {
    const std::string prefix = inner.name().substr(name().size() + 1) + '.';
    SectionValues its_own;
    for (const auto& [key, value] : SectionValues(recorded)) {
      if (key.starts_with(prefix)) {
        its_own[key.substr(prefix.size())] = value;
        recorded.erase(key);
      }
    }
    inner.add_changes(std::move(its_own), changes);
  }
  if (same_component) {
    for (const auto& [key, before] : recorded) {
      changes.push_back({name() + '.' + key, before, {}, OnResume::applies});
    }
  }
}

std::unique_ptr<Section> read_section(const std::string& name, const Settings& settings,
                                      Catalog& catalog) {
  auto section = std::make_unique<Section>(
      *std::ranges::find(core_sections(), name, &CoreSection::name), catalog);
  section->choose(setting_of(settings, name + ".name"), catalog);
  for (const Setting& setting : settings) {
    const auto [table, key] = split_first(setting.key);
    if (Options* owner = section->owner(key); table == name && owner != nullptr && key != "name") {
      assign(*owner, key, setting);
    }
  }
  return section;
}

}  // namespace trainer
