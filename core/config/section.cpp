#include "config/section.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <iterator>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/spelling.h>

#include "config/assignment.h"

namespace trainer {
namespace {

bool lists_cuda(const Catalog& catalog) {
  return std::ranges::any_of(catalog.listings(), [](const ComponentListing& listing) {
    return listing.kind == Kind::backend && listing.name == "cuda";
  });
}

bool can_run_cuda(Catalog& catalog) {
  // The driver's devices on Linux and WSL. Looking first spares other machines CUDA's libraries.
  if (::access("/dev/nvidiactl", F_OK) != 0 && ::access("/dev/dxg", F_OK) != 0) {
    return false;
  }
  try {
    const ComponentFactory& factory = catalog.load(Kind::backend, "cuda");
    Options defaults("backend");
    factory.declare(defaults);
    factory.create(defaults);
    return true;
  } catch (const Refusal& refusal) {
    log::warning(
        std::format("this machine seems to have a GPU, but the run is on the CPU: {}",
                    lists_cuda(catalog) ? refusal.what() : "this build has no CUDA backend"));
    return false;
  }
}

}  // namespace

Section::Section(const CoreSection& declaration)
    : kind_(declaration.kind),
      core_(std::string(declaration.name)),
      component_(std::string(declaration.name)) {
  if (declaration.declare != nullptr) {
    declaration.declare(core_);
  }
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
    core_.resolve("name", can_run_cuda(catalog) ? "cuda" : "cpu");
  }
  if (kind_ == Kind::checkpointer && core_.is("name", "none")) {
    return;
  }
  try {
    factory_ = &catalog.load(*kind_, choice());
  } catch (const Refusal& refusal) {
    const bool lacks_cuda = kind_ == Kind::backend && choice() == "cuda" && !lists_cuda(catalog);
    core_.refuse(
        "name",
        lacks_cuda
            ? "this build has no CUDA backend; `./dev run --backend=cuda` builds one that has"
            : refusal.what());
  }
  factory_->declare(component_);
  if (component_.find("name") != nullptr) {
    core_.refuse("name", "its plugin declares an option `name`, a key that chooses the component");
  }
}

void Section::choose_by(const std::vector<RoutedSetting>& settings, Catalog& catalog) {
  const auto name =
      std::ranges::find(settings.rbegin(), settings.rend(), "name", &RoutedSetting::key);
  const auto phase = std::ranges::find_if(
      settings, [](const RoutedSetting& routed) { return routed.key.starts_with("phase."); });
  if (name != settings.rend()) {
    choose(name->setting, catalog);
  } else if (kind_ == Kind::scheduler && phase != settings.end()) {
    const Setting implied{.value = "sequence", .origin = phase->setting->origin};
    choose(&implied, catalog);
  } else if (kind_ && !core_.has("name")) {
    throw Refusal(std::format("{} ({}) needs a `name`, which chooses the {}", this->name(),
                              settings.front().setting->origin, name_of(*kind_)));
  } else {
    choose(nullptr, catalog);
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
  return inherits(options) && !options.was_set(key) ? Value() : options.value(key);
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

}  // namespace trainer
