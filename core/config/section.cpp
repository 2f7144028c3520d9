#include "config/section.h"

#include <unistd.h>

#include <algorithm>
#include <format>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "config/assignment.h"
#include "loader/spelling.h"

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
