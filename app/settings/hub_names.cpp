#include "settings/hub_names.h"

#include <format>
#include <optional>

#include <trainer/api/error.h>
#include <trainer/sdk/io/model_links.h>
#include <trainer/sdk/io/url.h>

#include "config/assignment.h"
#include "restore/init_from.h"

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
  const bool is_path = sdk::is_bucket_url(name) || std::filesystem::exists(path, ignored) ||
                       std::filesystem::exists(path.substr(0, at), ignored);
  return is_path ? "" : name;
}

}  // namespace

std::filesystem::path path_in(const Setting& setting) {
  const auto [section, name] = split_first(setting.key);
  Options options(section);
  options.declare(name, OptionType::path, "").words(sdk::with_bucket_urls());
  assign(options, name, setting);
  return options.string(name);
}

void resolve_hub_name(Settings& settings, std::string_view key, CheckpointFinder& finder,
                      ModelHub::Need need, const BegunRun* begun) {
  const Setting* setting = setting_of(settings, key);
  if (setting == nullptr || !setting->value.holds<std::string>()) {
    return;
  }
  const std::string name = name_of_no_path(setting);
  const std::filesystem::path path = path_in(*setting);
  const Setting* before = begun != nullptr ? setting_of(begun->recorded, key) : nullptr;
  // What the run has known as a path stays one when it is gone.
  const bool was_path = before != nullptr && is_same_source(path_in(*before), path);
  if (name.empty() && (was_path || !sdk::is_hub_snapshot(path))) {
    return;
  }
  for (const ModelHub* hub : finder.offering<ModelHub>()) {
    std::optional<std::filesystem::path> folder;
    if (before != nullptr && begun->resumes && hub->once_found(name, path_in(*before))) {
      folder = path_in(*before);
    } else if (was_path) {
      folder = hub->find(name);
    } else {
      try {
        folder = hub->fetch(name.empty() ? path.string() : name, need, setting->base);
      } catch (const Refusal& refusal) {
        refuse(*setting,
               name.empty() || hub->find(name)
                   ? refusal.what()
                   : std::format("there is nothing at {}, and {}", path.string(), refusal.what()));
      }
    }
    if (folder) {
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
