// `trainer --complete WORD...`, for the shells' scripts: prints what the last word can become.
// It loads only plugins that are installed or in TRAINER_PLUGIN_PATH, since a tab is no consent.
#include <algorithm>
#include <set>

#include <trainer/api/log.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "config/core_options.h"

namespace trainer {
namespace {

using Words = std::vector<std::string>;

void add_options(const std::string& section, Registry::Declare declare, Words& words) {
  Options options(section);
  declare(options);
  for (const Option* option : options.declared()) {
    const std::string flag = "--" + section + '.' + option->name() + '=';
    words.push_back(flag);
    for (const std::string& word :
         option->type() == OptionType::boolean ? Words{"true", "false"} : option->words()) {
      words.push_back(flag + word);
    }
  }
}

/// The flags that choose a section's component.
Words flags_choosing(const CoreSection& section) {
  Words flags{"--" + std::string(section.name) + ".name="};
  if (section.kind == Kind::backend || section.kind == Kind::checkpointer) {
    flags.emplace_back(section.kind == Kind::backend ? "--backend=" : "--ckpt=");
  }
  return flags;
}

void add_component(const CoreSection& section, const Words& typed, Catalog& catalog, Words& words) {
  Options core("");
  declare_core_options(section, catalog, core);
  std::string chosen = core.string("name");
  for (const std::string& flag : flags_choosing(section)) {
    words.push_back(flag);
    for (const ComponentListing& listing : catalog.listings()) {
      if (listing.kind == section.kind &&
          std::ranges::count(typed, words.emplace_back(flag + listing.name)) > 0) {
        chosen = listing.name;
      }
    }
  }
  if (const std::string name(section.name); typed.back().starts_with("--" + name + '.')) {
    add_options(name, catalog.load(section.kind.value(), chosen == "auto" ? "cpu" : chosen).declare,
                words);
  }
}

Words overrides_for(const Words& typed, Catalog& catalog) {
  Words words{"--ckpt=none"};
  for (const CoreSection& section : core_sections()) {
    add_options(std::string(section.name), section.declare, words);
    if (section.kind) {
      add_component(section, typed, catalog, words);
    }
  }
  for (const ComponentListing& listing : catalog.listings()) {
    if (listing.kind == Kind::transform) {
      const std::string section = "transform." + listing.name;
      words.push_back("--" + section + '.');
      if (typed.back().starts_with(words.back())) {
        add_options(section, catalog.load(listing.kind, listing.name).declare, words);
      }
    }
  }
  return words;
}

Words operands_after(const Words& before, const Catalog& catalog) {
  Words words;
  for (const ComponentListing& listing : catalog.listings()) {
    if (before == Words{"plugins"}) {
      words.push_back(listing.name);
    } else if (before == Words{"plugins", "new"}) {
      words.emplace_back(name_of(listing.kind));
    }
  }
  return words;
}

}  // namespace

ExitCode complete_command(const Invocation& invocation) {
  log::set_sink([](log::Level, std::string_view) {});
  const Words typed = invocation.line.typed.empty() ? Words{""} : invocation.line.typed;
  const std::string& last = typed.back();
  const Words before(typed.begin(), typed.end() - 1);
  Words words = words_after(before);
  std::ranges::copy(last.starts_with('-') ? overrides_for(typed, *invocation.catalog)
                                          : operands_after(before, *invocation.catalog),
                    std::back_inserter(words));
  // Complete one part at a time: the section, then the key, and then the value.
  std::set<std::string> lines;
  for (const std::string& word : words) {
    if (word.starts_with(last) && word != last && word.starts_with('-') == last.starts_with('-')) {
      const size_t stop = word.find_first_of(".=", last.size());
      lines.insert(word.substr(0, stop == std::string::npos ? stop : stop + 1));
    } else if (word == last && !word.ends_with('=') && !word.ends_with('.')) {
      lines.insert(word);
    }
  }
  for (const std::string& line : lines) {
    print(line + '\n');
  }
  return ExitCode::done;
}

}  // namespace trainer
