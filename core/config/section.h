// One table of the configuration: the core's options in it, and those of the component it names.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/options.h>

#include "config/configuration.h"
#include "config/core_options.h"

namespace trainer {

/// Values by their key within a section.
using SectionValues = std::map<std::string, Value>;

class Section;

/// A setting, with its key within a section.
struct RoutedSetting {
  Section* section = nullptr;
  std::string key;
  const Setting* setting = nullptr;
};

class Section {
 public:
  Section(const CoreSection& declaration, const Catalog& catalog);

  const std::string& name() const { return core_.section(); }
  std::optional<Kind> kind() const { return kind_; }
  Options& core() { return core_; }
  ChosenComponent component() { return {factory_, &component_}; }

  /// Loads the component that `setting` names, or with none the default, and declares its options.
  void choose(const Setting* setting, Catalog& catalog);
  /// The same, by the last `name` among the settings of this section.
  void choose_by(const std::vector<RoutedSetting>& settings, Catalog& catalog);
  /// Once the component is chosen. Creates the tables within this one that its settings refer to,
  /// at any depth, and returns the settings routed to those.
  std::vector<RoutedSetting> open_tables(const std::vector<RoutedSetting>& settings,
                                         Catalog& catalog);
  /// The name of the chosen component.
  const std::string& choice() const { return core_.string("name"); }

  /// The options that declare `key`, the component's before the core's; null if neither does.
  Options* owner(std::string_view key);
  /// In the order in which they are printed.
  std::vector<std::string> keys() const;
  std::vector<Tables*> tables() const;

  /// Adds its options and those of the tables within it, by keys that begin with `path`.
  void add_options(const std::string& path, std::map<std::string, PlacedOption>& all);
  /// The lines below the table's header, which names `path`, and the tables within it.
  std::string to_toml(const std::string& path) const;
  void add_changes(SectionValues recorded, std::vector<OptionChange>& changes) const;

 private:
  const Options& options_of(std::string_view key) const;
  bool inherits(const Options& options) const;
  /// Empty for an option that is inherited from the enclosing section, or that no run records.
  Value value_of(std::string_view key) const;
  Section& add_entry(Tables& tables, const std::string& name,
                     const std::vector<RoutedSetting>& settings, Catalog& catalog);
  std::vector<RoutedSetting> open_array(Tables& tables, const std::vector<RoutedSetting>& settings,
                                        Catalog& catalog);

  std::optional<Kind> kind_;
  Options core_;
  Options component_;
  const ComponentFactory* factory_ = nullptr;
  /// The array of tables that it is an entry of; null for a section at the top.
  const Tables* entry_of_ = nullptr;
  int depth_ = 0;
  /// Their options are pointed to, so they never move.
  std::list<Section> inner_;
};

/// One section alone, where a whole Configuration would load every kind of plugin. It ignores the
/// tables within the section, and keys that it does not have.
std::unique_ptr<Section> read_section(const std::string& name, const Settings& settings,
                                      Catalog& catalog);

}  // namespace trainer
