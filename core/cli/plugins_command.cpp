#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "config/core_options.h"
#include "observe/text.h"

namespace trainer {
namespace {

void list_components(const Catalog& catalog, bool json) {
  std::vector<Fields> records;
  for (const ComponentListing& listing : catalog.listings()) {
    records.push_back(
        {{"kind", name_of(listing.kind)},
         {"name", listing.name},
         {"file", listing.file.string()},
         {"status", listing.incompatibility.empty() ? "ok" : listing.incompatibility}});
  }
  print_records(records, json);
}

std::string section_of(const ComponentFactory& factory) {
  for (const CoreSection& section : core_sections()) {
    if (section.kind == factory.kind) {
      return std::string(section.name);
    }
  }
  return "transform." + factory.name;
}

std::string_view describe(OnResume rule) {
  switch (rule) {
    case OnResume::applies:
      return "may change if steps remain";
    case OnResume::harmless:
      return "may change";
    case OnResume::guarded:
      return "needs run.accept_changes to change";
    case OnResume::fixed:
      break;
  }
  return "cannot change";
}

/// The options of whatever has a name, both for people and for programs.
struct OptionHelp {
  std::string text;
  std::vector<Fields> records;

  void add(const std::string& heading, const std::string& section, Registry::Declare declare) {
    Options options(section);
    declare(options);
    text += (text.empty() ? "" : "\n") + heading + '\n';
    for (const Option* option : options.declared()) {
      const std::string key = section + '.' + option->name();
      const std::string by_default = option->describe_default();
      text += std::format("\n  {}{}\n      {}.\n      Takes {}. On resume it {}.\n", key,
                          by_default.empty() ? "" : "  (default: " + by_default + ")",
                          option->help(), option->describe_values(), describe(option->on_resume()));
      records.push_back({{"key", key},
                         {"help", option->help()},
                         {"values", option->describe_values()},
                         {"default", option->default_value()},
                         {"on_resume", describe(option->on_resume())}});
    }
    for (const Tables* tables : options.declared_tables()) {
      const std::string path = section + '.' + tables->name;
      const std::string more =
          tables->kind
              ? std::format(". It takes the `name` and options of any {}", name_of(*tables->kind))
          : tables->overrides ? std::format(". It takes the options of the {} too", section)
                              : "";
      add(
          std::format("{}: {}{}", tables->is_single ? '[' + path + ']' : "[[" + path + "]]",
                      tables->help, more),
          tables->is_single ? path : path + ".N",
          tables->declare != nullptr ? tables->declare : [](Options&) {});
    }
  }
};

void explain_options(Catalog& catalog, const std::string& name, bool json) {
  OptionHelp help;
  std::vector<std::string> known;
  for (const CoreSection& section : core_sections()) {
    if (known.emplace_back(section.name) == sdk::lower_case(name)) {
      help.add(std::format("[{}]: the options that the core reads", section.name),
               std::string(section.name), section.declare);
    }
  }
  for (const ComponentListing& listing : catalog.listings()) {
    if (known.emplace_back(listing.name) == sdk::lower_case(name)) {
      const ComponentFactory& factory = catalog.load(listing.kind, listing.name);
      help.add(std::format("{} {}: {}", name_of(factory.kind), factory.name, factory.summary),
               section_of(factory), factory.declare);
    }
  }
  if (help.text.empty()) {
    throw Refusal(std::format(
        "no component or section is named '{}'; the nearest is {}, and `trainer plugins` lists the "
        "components",
        name, sdk::nearest(name, known)));
  }
  if (json) {
    print_records(help.records, true);
  } else {
    print(printable(help.text));
  }
}

}  // namespace

ExitCode plugins_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  refuse_overrides_outside({}, line);
  if (line.operand.empty()) {
    list_components(*invocation.catalog, line.json);
  } else {
    explain_options(*invocation.catalog, line.operand, line.json);
  }
  return ExitCode::done;
}

}  // namespace trainer
