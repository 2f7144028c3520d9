// The tables within a section, such as [[optimizer.group]] and [scheduler.weight_decay].
#include <algorithm>
#include <format>
#include <iterator>

#include "config/section.h"

#include <trainer/sdk/io/spelling.h>

namespace trainer {
namespace {

using Routed = std::vector<RoutedSetting>;

/// The run's own record of its options must stay within what a file may nest.
constexpr int deepest_table = 14;

/// Takes out the settings of the key `part` and of those below it, and shortens their keys.
Routed take_under(Routed& settings, const std::string& part) {
  Routed taken;
  Routed left;
  for (RoutedSetting& routed : settings) {
    const auto [first, rest] = split_first(routed.key);
    first == part ? taken.push_back({routed.section, rest, routed.setting})
                  : left.push_back(routed);
  }
  settings = std::move(left);
  return taken;
}

}  // namespace

Section& Section::add_entry(Tables& tables, const std::string& name, const Routed& settings,
                            Catalog& catalog) {
  if (depth_ == deepest_table) {
    refuse(*settings.front().setting, std::format("tables nest at most {} deep", deepest_table));
  }
  Section& entry = inner_.emplace_back(CoreSection{name, tables.kind, tables.declare}, catalog);
  entry.entry_of_ = &tables;
  entry.depth_ = depth_ + 1;
  if (tables.kind) {
    entry.core_.declare("name", OptionType::string, std::format("The {}", name_of(*tables.kind)));
    entry.choose_by(settings, catalog);
  } else if (tables.overrides) {
    entry.factory_ = factory_;
    factory_->declare(entry.component_);
  }
  tables.entries.push_back({&entry.core_, &entry.component_,
                            [&entry] { return entry.factory_->create(entry.component_); }});
  return entry;
}

Routed Section::open_array(Tables& tables, const Routed& settings, Catalog& catalog) {
  const std::string path = name() + '.' + tables.name;
  std::vector<std::pair<Section*, Routed>> entries;
  Routed left = settings;
  for (Routed own; !(own = take_under(left, std::to_string(entries.size()))).empty();) {
    entries.emplace_back(
        &add_entry(tables, std::format("{}.{}", path, entries.size()), own, catalog), own);
  }
  for (const RoutedSetting& routed : left) {
    const auto [entry, key] = split_first(routed.key);
    const auto is_named = [&tables, name = sdk::lower_case(entry)](const auto& candidate) {
      return tables.kind && candidate.first->choice() == name;
    };
    if (std::ranges::count_if(entries, is_named) != 1 || key == "name") {
      refuse(*routed.setting,
             is_index(entry)
                 ? std::format("the entries count from 0, and the next is {}", entries.size())
                 : std::format("each entry is a table under the header [[{0}]], or set by its "
                               "index as in --{0}.0.KEY",
                               path));
    }
    std::ranges::find_if(entries, is_named)->second.push_back({nullptr, key, routed.setting});
  }
  Routed all;
  for (const auto& [entry, own] : entries) {
    std::ranges::copy(entry->open_tables(own, catalog), std::back_inserter(all));
  }
  return all;
}

Routed Section::open_tables(const Routed& settings, Catalog& catalog) {
  Routed all;
  Routed left = settings;
  for (Tables* declared : tables()) {
    const Routed own = take_under(left, declared->name);
    const std::string path = name() + '.' + declared->name;
    if (own.empty()) {
      continue;
    }
    if (declared->is_single && is_index(split_first(own.front().key).first)) {
      refuse(*own.front().setting, std::format("there is only one; write [{}]", path));
    }
    std::ranges::copy(declared->is_single
                          ? add_entry(*declared, path, own, catalog).open_tables(own, catalog)
                          : open_array(*declared, own, catalog),
                      std::back_inserter(all));
  }
  for (const RoutedSetting& routed : left) {
    all.push_back({this, routed.key, routed.setting});
  }
  return all;
}

}  // namespace trainer
