#include "settings/hub_names.h"

#include "config/assignment.h"

namespace trainer {
namespace {

/// Returns "" if the option is not set, or leads to a path, or to a run as RUN@STEP.
std::string name_of_no_path(const Setting* setting) {
  if (setting == nullptr || !setting->value.holds<std::string>()) {
    return "";
  }
  const std::string& name = setting->value.string();
  const std::string path = path_in(*setting).string();
  const size_t at = name.find('@') == std::string::npos ? std::string::npos : path.rfind('@');
  std::error_code ignored;
  const bool is_path = std::filesystem::exists(path, ignored) ||
                       std::filesystem::exists(path.substr(0, at), ignored);
  return is_path ? "" : name;
}

}  // namespace

std::filesystem::path path_in(const Setting& setting) {
  const auto [section, name] = split_first(setting.key);
  Options options(section);
  options.declare(name, OptionType::path, "");
  assign(options, name, setting);
  return options.string(name);
}

void resolve_hub_name(Settings& settings, std::string_view key, CheckpointFinder& finder,
                      const Settings& recorded) {
  const Setting* setting = setting_of(settings, key);
  const std::string name = name_of_no_path(setting);
  if (name.empty()) {
    return;
  }
  const Setting* before = setting_of(recorded, key);
  for (const ModelHub* hub : finder.offering<ModelHub>()) {
    const bool keeps = before != nullptr && hub->once_found(name, path_in(*before));
    if (const auto folder = keeps ? path_in(*before) : hub->find(name)) {
      settings.push_back(
          {.key = setting->key, .value = folder->string(), .origin = setting->origin});
      return;
    }
  }
}

std::string hub_advice(const Settings& settings, std::string_view key, CheckpointFinder& finder) {
  const Setting* setting = setting_of(settings, key);
  const std::string name = name_of_no_path(setting);
  return name.empty() ? "" : finder.how_to_fetch(name, setting->base);
}

}  // namespace trainer
