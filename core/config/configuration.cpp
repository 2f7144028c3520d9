#include "config/configuration.h"

#include <algorithm>
#include <deque>
#include <format>
#include <iterator>
#include <map>
#include <ranges>
#include <stdexcept>
#include <utility>

#include <trainer/sdk/io/spelling.h>

#include "config/assignment.h"
#include "config/core_options.h"
#include "config/section.h"

namespace trainer {
namespace {

constexpr std::string_view transform_table = "transform";

/// The values below a table, by the rest of their key.
SectionValues values_in(const Settings& settings, const std::string& table) {
  SectionValues values;
  for (const Setting& setting : settings) {
    if (setting.key.starts_with(table + '.') && !setting.value.empty()) {
      values[setting.key.substr(table.size() + 1)] = setting.value;
    }
  }
  return values;
}

/// The components that come in one plugin with the section's own, and have this option.
std::vector<std::string> siblings_with(const std::string& key, Section& section, Catalog& catalog) {
  std::vector<std::string> names;
  const ComponentFactory* chosen = section.component().factory;
  if (chosen == nullptr || chosen->kind == Kind::transform ||
      section.name().find('.') != std::string::npos) {
    return names;  // No `name` chooses between those.
  }
  for (const ComponentListing& listing : catalog.listings()) {
    if (listing.kind == chosen->kind && listing.file == chosen->file) {
      Options options(section.name());
      catalog.load(listing.kind, listing.name).declare(options);
      if (options.find(key) != nullptr) {
        names.push_back(listing.name);
      }
    }
  }
  return names;
}

/// The nearest spelling would mislead, where the key is another program's name for something.
void refuse_other_name(const Setting& setting, const Catalog& catalog) {
  const auto advise = catalog.defaults().advice_for_key;
  if (const std::string advice = advise != nullptr ? advise(setting.key) : ""; !advice.empty()) {
    refuse(setting, "unknown option; " + advice);
  }
}

void declare_transform(Options& options) {
  options.declare("name", OptionType::string, "The transform").on_resume(OnResume::fixed);
}

}  // namespace

struct Configuration::Fields {
  // Components keep references to their options, so sections never move.
  std::deque<Section> sections;
  std::deque<Section> transforms;

  Section* find_section(std::string_view name) {
    const auto found = std::ranges::find(sections, name, &Section::name);
    return found == sections.end() ? nullptr : &*found;
  }

  Section& add_transform(const Setting& name, Catalog& catalog) {
    if (!name.value.holds<std::string>()) {
      refuse(name, "expected the name of a transform");
    }
    const std::string title =
        std::format("{}.{}", transform_table, sdk::lower_case(name.value.string()));
    Section& section =
        transforms.emplace_back(CoreSection{title, Kind::transform, &declare_transform}, catalog);
    section.choose(&name, catalog);
    return section;
  }

  void choose_components(const Settings& settings, Catalog& catalog) {
    for (Section& section : sections) {
      std::vector<RoutedSetting> own;
      for (const Setting& setting : settings) {
        if (auto [table, key] = split_first(setting.key); table == section.name()) {
          own.push_back({&section, std::move(key), &setting});
        }
      }
      section.choose_by(own, catalog);
    }
    while (const Setting* name = setting_of(
               settings, std::format("{}.{}.name", transform_table, transforms.size()))) {
      add_transform(*name, catalog);
    }
  }

  /// `entry` is an index, or a name, which adds the transform if there is none.
  Section& transform_for(const Setting& setting, const std::string& entry, Catalog& catalog) {
    std::vector<Section*> matches;
    for (size_t i = 0; i < transforms.size(); ++i) {
      if (entry == std::to_string(i) || sdk::lower_case(entry) == transforms[i].choice()) {
        matches.push_back(&transforms[i]);
      }
    }
    if (matches.size() > 1) {
      refuse(setting,
             "several transforms have this name; give the index of one, from 0. Those that "
             "run.init_from brings count too, and `trainer config` lists them");
    }
    if (matches.empty() && is_index(entry)) {
      refuse(setting, std::format("transform {} has no `name`; each [[transform]] needs one",
                                  transforms.size()));
    }
    return matches.empty() ? add_transform({.value = entry, .origin = setting.origin}, catalog)
                           : *matches.front();
  }

  /// The full names of the options called `key`, in any section.
  std::vector<std::string> homes_of(const std::string& key) {
    std::vector<std::string> homes;
    for (std::deque<Section>* group : {&sections, &transforms}) {
      for (Section& section : *group) {
        if (section.owner(key) != nullptr) {
          homes.push_back(section.name() + '.' + key);
        }
      }
    }
    return homes;
  }

  [[noreturn]] void refuse_table(const Setting& setting) {
    const auto [table, key] = split_first(setting.key);
    if (const std::vector<std::string> homes = homes_of(table); key.empty() && !homes.empty()) {
      refuse(setting,
             std::format("this key needs a section; did you mean {}?", sdk::join(homes, " or ")));
    }
    std::vector<std::string> names{std::string(transform_table)};
    for (const Section& section : sections) {
      names.push_back(section.name());
    }
    std::string meant = sdk::nearest(table, names);
    const std::string known =
        sdk::edit_distance(table, meant) > 2 ? " The sections are " + sdk::join(names, ", ") : "";
    if (Section* section = find_section(meant); section != nullptr && !key.empty()) {
      const std::vector<std::string> homes = homes_of(key);
      meant = section->owner(key) != nullptr || homes.empty()
                  ? meant + '.' + sdk::nearest(key, section->keys())
                  : sdk::join(homes, " or ");
    }
    refuse(setting,
           std::format("there is no section [{}]; did you mean {}?{}", table, meant, known));
  }

  [[noreturn]] void refuse_key(const Setting& setting, Section& section, const std::string& key,
                               Catalog& catalog) {
    if (section.kind() && section.component().factory == nullptr) {
      refuse(setting, std::format("{}.name is \"none\", so this option could have no effect; "
                                  "remove it, or choose a checkpointer",
                                  section.name()));
    }
    const std::optional<Kind> kind = section.kind();
    const std::string owner =
        kind ? std::format(" for the {} \"{}\"", name_of(*kind), section.choice()) : "";
    // The nearest name would mislead if the user has only chosen the wrong component.
    if (const auto siblings = siblings_with(key, section, catalog); !siblings.empty()) {
      refuse(setting,
             std::format("unknown option{}; remove it, or set {}.name to one that has it: {}",
                         owner, section.name(), sdk::join(siblings, ", ")));
    }
    std::vector<std::string> known = section.keys();
    for (const Tables* tables : section.tables()) {
      known.push_back(tables->name + key.substr(split_first(key).first.size()));
    }
    const std::string close = sdk::nearest(key, known);
    std::vector<std::string> meant = homes_of(key);
    if (!close.empty() && (meant.empty() || sdk::edit_distance(key, close) <= 2)) {
      meant.insert(meant.begin(), section.name() + '.' + close);
    }
    refuse(setting,
           std::format("unknown option{}; did you mean {}?", owner, sdk::join(meant, " or ")));
  }

  /// Returns if the setting is the header of an empty table that could hold options.
  void check_non_option(const Setting& setting, Section& section, const std::string& key,
                        Catalog& catalog) {
    const std::vector<std::string> keys = section.keys();
    const std::string prefix = key.empty() ? "" : key + '.';
    const auto inside = std::ranges::find_if(
        keys, [&](const std::string& option) { return option.starts_with(prefix); });
    if (inside == keys.end()) {
      refuse_other_name(setting, catalog);
      refuse_key(setting, section, key, catalog);
    }
    if (!setting.value.empty()) {
      refuse(setting, std::format("this is a table, and takes no value; did you mean {}.{}?",
                                  section.name(), *inside));
    }
  }

  /// The section that a setting belongs to, and its key there.
  std::pair<Section*, std::string> route(const Setting& setting, Catalog& catalog) {
    auto [table, key] = split_first(setting.key);
    if (table != transform_table) {
      Section* section = find_section(table);
      if (section == nullptr) {
        refuse_other_name(setting, catalog);
        refuse_table(setting);
      }
      return {section, key};
    }
    const auto [entry, option] = split_first(key);
    if (entry.empty() || (option.empty() && !setting.value.empty()) ||
        (option == "name" && !is_index(entry))) {
      refuse(setting,
             "a transform is a table [[transform]] with a `name`, or set by --transform.NAME.KEY");
    }
    return {&transform_for(setting, entry, catalog), option};
  }

  /// In their own order, each with the innermost table that it belongs to.
  std::vector<RoutedSetting> route_all(const Settings& settings, Catalog& catalog) {
    std::map<Section*, std::vector<RoutedSetting>> by_section;
    for (const Setting& setting : settings) {
      auto [section, key] = route(setting, catalog);
      by_section[section].push_back({section, std::move(key), &setting});
    }
    std::vector<RoutedSetting> all;
    for (std::deque<Section>* group : {&sections, &transforms}) {
      for (Section& section : *group) {
        std::ranges::copy(section.open_tables(by_section[&section], catalog),
                          std::back_inserter(all));
      }
    }
    std::ranges::sort(all, {}, &RoutedSetting::setting);
    return all;
  }

  void apply(const Settings& settings, Catalog& catalog) {
    // Only the last setting of an option is read, so that an override can mend a file's bad value.
    std::map<std::pair<Options*, std::string>, const Setting*> last;
    std::vector<decltype(last)::const_iterator> in_order;
    const std::vector<RoutedSetting> routed = route_all(settings, catalog);
    for (const auto& [section, key, setting] : std::views::reverse(routed)) {
      declare_if_open(*section->component().options, key, setting->value);
    }
    for (const auto& [section, key, setting] : routed) {
      Options* options = section->owner(key);
      if (options == nullptr) {
        check_non_option(*setting, *section, key, catalog);
      } else if (key != "name" || !section->kind()) {
        in_order.emplace_back(last.insert_or_assign({options, key}, setting).first);
      }
    }
    for (const auto& entry : in_order) {
      const auto& [options, key] = entry->first;
      assign(*options, key, *entry->second);
      if (entry->second->may_be_derived) {
        options->mark_as_possibly_derived(key);
      }
    }
  }
};

Configuration::Configuration(const Settings& settings, Catalog& catalog)
    : fields_(std::make_unique<Fields>()) {
  for (const CoreSection& declaration : core_sections()) {
    fields_->sections.emplace_back(declaration, catalog);
  }
  fields_->choose_components(settings, catalog);
  fields_->apply(settings, catalog);
}

Configuration::~Configuration() = default;

Options& Configuration::core(std::string_view section) {
  Section* found = fields_->find_section(section);
  if (found == nullptr) {
    throw std::logic_error(std::format("the core has no section [{}]", section));
  }
  return found->core();
}

ChosenComponent Configuration::component(Kind kind) {
  for (Section& section : fields_->sections) {
    if (section.kind() == kind) {
      return section.component();
    }
  }
  throw std::logic_error(std::format("no single section chooses the {}", name_of(kind)));
}

std::vector<ChosenComponent> Configuration::transforms() {
  std::vector<ChosenComponent> result(fields_->transforms.size());
  std::ranges::transform(fields_->transforms, result.begin(), &Section::component);
  return result;
}

std::vector<std::string> Configuration::per_host_keys() const {
  std::vector<std::string> keys;
  for (Section& section : fields_->sections) {
    for (const Option* option : section.component().options->declared()) {
      if (option->is_per_host()) {
        keys.push_back(section.name() + '.' + option->name());
      }
    }
  }
  return keys;
}

std::map<std::string, PlacedOption> Configuration::options() {
  std::map<std::string, PlacedOption> all;
  for (Section& section : fields_->sections) {
    section.add_options(section.name(), all);
  }
  for (size_t i = 0; i < fields_->transforms.size(); ++i) {
    fields_->transforms[i].add_options(std::format("{}.{}", transform_table, i), all);
  }
  return all;
}

std::map<RunProblem, std::string> Configuration::advice() {
  std::map<RunProblem, std::string> all;
  for (const auto& [key, placed] : options()) {
    all.insert(placed.option->advice().begin(), placed.option->advice().end());
  }
  return all;
}

std::string Configuration::to_toml() const {
  std::vector<std::string> tables;
  for (const Section& section : fields_->sections) {
    if (const std::string lines = section.to_toml(section.name()); !lines.empty()) {
      tables.push_back(std::format("[{}]\n{}", section.name(), lines));
    }
  }
  for (const Section& transform : fields_->transforms) {
    tables.push_back(std::format("[[{}]]\n{}", transform_table,
                                 transform.to_toml(std::string(transform_table))));
  }
  return sdk::join(tables, "\n");
}

std::vector<OptionChange> Configuration::changes_since(const Settings& recorded) const {
  std::vector<OptionChange> changes;
  for (const Section& section : fields_->sections) {
    section.add_changes(values_in(recorded, section.name()), changes);
  }
  for (size_t i = 0;; ++i) {
    const std::string table = std::format("{}.{}", transform_table, i);
    SectionValues values = values_in(recorded, table);
    const Value before = values["name"];
    const Value after = i < fields_->transforms.size() ? fields_->transforms[i].choice() : Value();
    if (before != after) {
      changes.push_back({table + ".name", before, after, OnResume::fixed});
    } else if (after.empty()) {
      return changes;
    } else {
      fields_->transforms[i].add_changes(std::move(values), changes);
    }
  }
}

}  // namespace trainer
