#include <format>
#include <map>

#include "cli/commands.h"
#include "cli/option_help.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "loader/plugin_stamp.h"
#include "observe/text.h"

namespace trainer {
namespace {

void list_components(const Catalog& catalog, bool json) {
  std::vector<Fields> records;
  for (const ComponentListing& listing : catalog.listings()) {
    records.push_back(
        {{"kind", name_of(listing.kind)},
         {"name", listing.name},
         {"version", listing.version},
         {"file", listing.file.string()},
         {"status", listing.incompatibility.empty() ? "ok" : listing.incompatibility}});
  }
  print_records(records, json);
}

}  // namespace

ExitCode plugins_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  check_overrides(OptionUse::nothing, invocation);
  if (line.operand.empty() && !line.markdown) {
    list_components(*invocation.catalog, line.json);
    return ExitCode::done;
  }
  const OptionHelp help(*invocation.catalog, line.operand);
  if (line.json) {
    print_records(help.records(), true);
  } else {
    print(printable(line.markdown ? help.markdown() : help.text()));
  }
  return ExitCode::done;
}

ExitCode version_command(const Invocation& invocation) {
  check_overrides(OptionUse::nothing, invocation);
  const HostVersions host = host_versions();
  std::string text = std::format("trainer {}\nSDK headers {}\nLibTorch {}\n", host.program,
                                 host.headers, host.libtorch);
  Fields fields{{"trainer", host.program}, {"headers", host.headers}, {"libtorch", host.libtorch}};
  std::map<std::filesystem::path, std::string> versions;
  for (const ComponentListing& listing : invocation.catalog->listings()) {
    versions[listing.file] = listing.version;
  }
  for (int index = 0; const auto& [file, version] : versions) {
    text += std::format("{} {}\n", file.string(), version.empty() ? "(no version)" : version);
    fields.emplace_back(std::format("plugins.{}.file", index), file.string());
    fields.emplace_back(std::format("plugins.{}.version", index++), version);
  }
  print(invocation.line.json ? to_nested_json(fields) + '\n' : printable(text));
  return ExitCode::done;
}

}  // namespace trainer
