#include "cli/option_help.h"

#include <algorithm>
#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

#include "config/core_options.h"

namespace trainer {
namespace {

std::string section_of(const ComponentFactory& factory) {
  for (const CoreSection& section : core_sections()) {
    if (section.kind == factory.kind) {
      return std::string(section.name);
    }
  }
  return "transform." + factory.name;
}

std::string describe(OnResume rule) {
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

/// Escapes the text for Markdown, except that backticks keep their meaning.
std::string as_markdown(std::string_view text) {
  std::string escaped;
  bool is_code = false;
  for (const char letter : text) {
    is_code = is_code != (letter == '`');
    if (letter == '|' || (!is_code && (letter == '<' || letter == '*'))) {
      escaped += '\\';
    }
    escaped += letter == '\n' ? ' ' : letter;
  }
  return escaped;
}

}  // namespace

OptionHelp::OptionHelp(Catalog& catalog, const std::string& name) {
  std::vector<std::string> known;
  const auto is_wanted = [&](std::string_view candidate) {
    return known.emplace_back(candidate) == sdk::lower_case(name) || name.empty();
  };
  for (const CoreSection& section : core_sections()) {
    if (is_wanted(section.name)) {
      add({std::format("[{}]", section.name), "General options of this section"},
          std::string(section.name),
          [&](Options& options) { declare_core_options(section, catalog, options); });
    }
  }
  for (const ComponentListing& listing : catalog.listings()) {
    if (is_wanted(listing.name)) {
      const ComponentFactory& factory = catalog.load(listing.kind, listing.name);
      add({std::format("{} {}", name_of(factory.kind), factory.name), factory.summary},
          section_of(factory), factory.declare);
    }
  }
  if (topics_.empty()) {
    throw Refusal(std::format(
        "no component or section is named '{}'; the nearest is {}, and `trainer plugins` lists the "
        "components",
        name, sdk::nearest(name, known)));
  }
}

void OptionHelp::add(Topic topic, const std::string& section,
                     const std::function<void(Options&)>& declare) {
  Options options(section);
  declare(options);
  const bool is_per_start = std::ranges::any_of(core_sections(), [&](const CoreSection& core) {
    return core.is_per_start && core.name == split_first(section).first;
  });
  for (const Option* option : options.declared()) {
    topic.entries.push_back(
        {section + '.' + option->name(), option->help(), option->describe_values(),
         option->default_value(), option->describe_default(),
         is_per_start || option->is_per_start() ? "is not carried over"
                                                : describe(option->on_resume())});
  }
  topics_.push_back(std::move(topic));
  for (const Tables* tables : options.declared_tables()) {
    const std::string path = section + '.' + tables->name;
    const std::string more =
        tables->kind
            ? std::format(". It takes the `name` and options of any {}", name_of(*tables->kind))
        : tables->overrides ? std::format(". It takes the options of the {} too", section)
                            : "";
    add(
        {tables->is_single ? '[' + path + ']' : "[[" + path + "]]", tables->help + more, true},
        tables->is_single ? path : path + ".N",
        tables->declare != nullptr ? tables->declare : [](Options&) {});
  }
}

std::string OptionHelp::text() const {
  std::string text;
  for (const Topic& topic : topics_) {
    text += std::format("{}{}: {}\n", text.empty() ? "" : "\n", topic.title, topic.summary);
    for (const Entry& entry : topic.entries) {
      text +=
          std::format("\n  {}{}\n      {}.\n      Takes {}. On resume it {}.\n", entry.key,
                      entry.default_text.empty() ? "" : "  (default: " + entry.default_text + ")",
                      entry.help, entry.values, entry.on_resume);
    }
  }
  return text;
}

std::string OptionHelp::markdown() const {
  std::string page =
      "# Options\n\nThis page lists the options of each section and each component. Set one in the "
      "configuration file, or as `--SECTION.KEY=VALUE`.\n`trainer plugins NAME` prints one "
      "entry, and `trainer plugins --markdown` writes the page.\n";
  for (const Topic& topic : topics_) {
    page += std::format("\n{} `{}`\n\n{}.\n", topic.is_table ? "###" : "##", topic.title,
                        as_markdown(topic.summary));
    if (!topic.entries.empty()) {
      page += "\n| Option | Meaning | Default | Takes | On resume |\n|---|---|---|---|---|\n";
    }
    for (const Entry& entry : topic.entries) {
      page +=
          std::format("| `{}` | {} | {} | {} | {} |\n", entry.key, as_markdown(entry.help),
                      as_markdown(entry.default_text), as_markdown(entry.values), entry.on_resume);
    }
  }
  return page;
}

std::vector<Fields> OptionHelp::records() const {
  std::vector<Fields> records;
  for (const Topic& topic : topics_) {
    for (const Entry& entry : topic.entries) {
      records.push_back({{"key", entry.key},
                         {"help", entry.help},
                         {"values", entry.values},
                         {"default", entry.default_value},
                         {"on_resume", entry.on_resume}});
    }
  }
  return records;
}

}  // namespace trainer
