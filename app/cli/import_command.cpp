// `config import`: translates another trainer's configuration into ours.
#include <format>

#include <trainer/api/config_import.h>
#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "config/configuration.h"
#include "config/setting_filter.h"
#include "restore/checkpoint_finder.h"
#include "settings/imported_toml.h"

namespace trainer {
namespace {

ImportedConfig ask_importers(const ImportRequest& request, Catalog& catalog) {
  CheckpointFinder finder(catalog, {});
  for (const ConfigImporter* importer : finder.offering<ConfigImporter>()) {
    if (std::optional<ImportedConfig> imported = importer->import_config(request)) {
      return *std::move(imported);
    }
  }
  throw Refusal(std::format(
      "no plugin knows the keys of {}; name a configuration of MaxText or of Cerebras Model Zoo",
      request.file.string()));
}

/// A value that is out of range is refused now, under the name that the user knows it by.
void check_imported(const ImportedConfig& imported, Catalog& catalog) {
  Settings settings;
  for (const auto& [key, value, source] : imported.options) {
    settings.push_back({.key = key,
                        .value = value,
                        .origin = source.empty() ? "imported" : "imported from " + source});
  }
  settings.push_back(parse_override("backend.name", catalog.defaults().portable_backend));
  Configuration configuration(settings, catalog);
  configuration.component(Kind::model).create<Component>();
}

}  // namespace

ExitCode import_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  for (const Setting& ours : line.overrides) {
    refuse(ours,
           "this command takes the file's own keys, as key=value. Give this option when you train");
  }
  const ImportedConfig imported = ask_importers(
      {line.operand, line.import.overrides, line.import.devices}, *invocation.catalog);
  check_imported(imported, *invocation.catalog);
  for (const std::string& note : imported.notes) {
    log::warning(note);
  }
  print(to_toml(imported, line.operand));
  return ExitCode::done;
}

}  // namespace trainer
