#include "settings/kept_options.h"

#include <algorithm>
#include <format>
#include <map>
#include <span>

#include <trainer/sdk/io/spelling.h>

#include "config/assignment.h"
#include "config/core_options.h"
#include "config/setting_filter.h"
#include "restore/option_changes.h"

namespace trainer {
namespace {

bool is_at_or_under(std::string_view key, std::string_view table) {
  return key.starts_with(table) && (key.size() == table.size() || key[table.size()] == '.');
}

bool has_at_or_under(const Settings& settings, std::string_view table) {
  return std::ranges::any_of(settings,
                             [&](const Setting& one) { return is_at_or_under(one.key, table); });
}

/// "optimizer.group" for "optimizer.group.0.lr"; empty for a key that is in no array of tables.
std::string array_of(std::string_view key) {
  std::string array;
  for (const std::string& part : sdk::split(key, '.')) {
    if (is_index(part)) {
      return array;
    }
    array += array.empty() ? part : '.' + part;
  }
  return "";
}

/// The tables of the record that say nothing of this start.
std::vector<std::string> superseded_tables(const Settings& stated, const Settings& recorded,
                                           const Catalog& catalog) {
  std::vector<std::string> tables;
  for (const Setting& setting : stated) {
    // A file gives an array as a whole, so one from which an entry was deleted is not refilled.
    // Transforms cannot be taken out of a run, and an override may have added the last.
    if (const std::string array = array_of(setting.key);
        !array.empty() && array != "transform" && setting.text.empty()) {
      tables.push_back(array);
    }
  }
  for (const DefaultComponents::Implied& implied : catalog.defaults().implied) {
    const std::string section(
        std::ranges::find(core_sections(), implied.kind, &CoreSection::kind)->name);
    if (has_at_or_under(stated, section + '.' + implied.tables)) {
      tables.push_back(section + ".name");
    }
  }
  for (const Setting& setting : recorded) {
    const Value name = value_in(stated, setting.key);
    if (!setting.key.ends_with(".name") || !name.holds<std::string>() ||
        Value(sdk::lower_case(name.string())) == setting.value) {
      continue;
    }
    // Another component takes over the options that it shares, but no tables of the former one.
    const std::string table = setting.key.substr(0, setting.key.rfind('.'));
    if (table.find('.') != std::string::npos) {
      tables.push_back(table);
      continue;
    }
    const auto core = read_core_options(table, {}, {});
    for (const Setting& inner : settings_under(recorded, {table + '.'})) {
      const std::string array = array_of(inner.key);
      if (!array.empty() && std::ranges::none_of(core->declared_tables(), [&](const Tables* one) {
            return is_at_or_under(array, table + '.' + one->name);
          })) {
        tables.push_back(array);
      }
    }
  }
  return tables;
}

/// Keeps just enough of the settings to choose the same components, and to open the same tables.
Settings outline_of(const Settings& recorded) {
  Settings outline;
  for (const Setting& setting : recorded) {
    const std::string table = setting.key.substr(0, setting.key.rfind('.'));
    if (setting.key.ends_with(".name") ||
        is_index(setting.key.substr(setting.key.rfind('.') + 1))) {
      outline.push_back(setting);
    } else if (is_index(table.substr(table.rfind('.') + 1))) {
      outline.push_back({.key = table, .origin = setting.origin});
    }
  }
  return outline;
}

Setting kept_setting(const std::string& key, const Value& value, bool may_be_derived) {
  return {.key = key,
          .value = value,
          .origin = std::format("{}; --run.reset={} drops it", kept_origin, key),
          .may_be_derived = may_be_derived};
}

bool differs_from_default(const Setting& setting, const PlacedOption& placed,
                          const Settings& recorded) {
  // A run that starts from a trained model must state its learning rate, whatever that is.
  const bool is_required =
      setting.key == "optimizer.lr" && setting_of(recorded, "run.init_from") != nullptr;
  return placed.inherits || is_required || setting.value != placed.option->default_value();
}

}  // namespace

Settings with_kept_options(const Settings& stated, const Settings& recorded, Catalog& catalog) {
  const std::vector<std::string> reset =
      read_core_options("run", stated, {"reset"})->strings("reset");
  const bool marks_derived = setting_of(recorded, "run.reset") != nullptr;
  Settings candidates = recorded;
  std::vector<std::string> dropped = superseded_tables(stated, recorded, catalog);
  dropped.insert(dropped.end(), reset.begin(), reset.end());
  for (const CoreSection& section : core_sections()) {
    if (section.is_per_start) {
      dropped.emplace_back(section.name);
    }
  }
  const auto is_dropped = [&](const std::string& key) {
    return std::ranges::any_of(dropped, [&](const auto& one) { return is_at_or_under(key, one); });
  };
  std::erase_if(candidates, [&](const Setting& setting) { return is_dropped(setting.key); });

  Settings all = outline_of(candidates);
  const auto outline_size = std::ssize(all);
  all.insert(all.end(), stated.begin(), stated.end());
  Configuration configuration(all, catalog);
  const std::map<std::string, PlacedOption> options = configuration.options();
  // A command that is repeated names a table that its first start has taken out of the record.
  const auto reset_before = read_core_options("run", recorded, {"reset"})->strings("reset");
  for (const std::string& key : reset) {
    if (const auto next = options.lower_bound(key);
        (next == options.end() || !is_at_or_under(next->first, key)) &&
        !has_at_or_under(recorded, key) && std::ranges::count(reset_before, key) == 0) {
      configuration.core("run").refuse(
          "reset", std::format("the run has no option or table {}; name one as in its config.toml, "
                               "such as run.epochs or optimizer.group",
                               key));
    }
  }

  for (Setting& setting : std::span(all).first(outline_size)) {
    const auto placed = options.find(setting.key);
    if (placed != options.end() && setting.value != placed->second.option->default_value()) {
      setting = kept_setting(setting.key, setting.value, false);
    }
  }
  Settings kept;
  for (const auto& [key, placed] : options) {
    const Option& option = *placed.option;
    if (option.is_per_start() || placed.options->was_set(option.name())) {
      continue;
    }
    const std::string table = key.substr(0, key.size() - option.name().size() - 1);
    if (const Setting* before = setting_of(candidates, key)) {
      if (!before->may_be_derived && option.canonical(before->value) &&
          differs_from_default(*before, placed, recorded)) {
        kept.push_back(kept_setting(key, before->value, !marks_derived));
      }
    } else if (!option.former_value().empty() && !placed.inherits &&
               setting_of(recorded, key) == nullptr && has_at_or_under(recorded, table) &&
               std::ranges::none_of(reset, [&](auto& one) { return is_at_or_under(key, one); })) {
      kept.push_back(kept_setting(key, option.former_value(), true));
    }
  }
  for (const Setting& setting : candidates) {
    if (!options.contains(setting.key) && options.contains(open_option_for(setting.key))) {
      kept.push_back(kept_setting(setting.key, setting.value, false));
    }
  }
  all.insert(all.begin() + outline_size, kept.begin(), kept.end());
  return all;
}

}  // namespace trainer
