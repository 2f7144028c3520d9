// Picks out and adjusts settings, for a Configuration that needs only some of them.
#pragma once

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "config/settings.h"
#include "loader/catalog.h"

namespace trainer {

/// The settings whose keys begin with one of `prefixes`.
inline Settings settings_under(const Settings& settings, const std::vector<std::string>& prefixes) {
  Settings found;
  std::ranges::copy_if(settings, std::back_inserter(found), [&](const Setting& setting) {
    return std::ranges::any_of(
        prefixes, [&](const std::string& prefix) { return setting.key.starts_with(prefix); });
  });
  return found;
}

/// For a Configuration that is only to check options.
inline Settings without_a_machine(Settings settings, const Catalog& catalog) {
  settings.insert(settings.end(),
                  {parse_override("checkpoint.name", "none"),
                   parse_override("backend.name", catalog.defaults().portable_backend)});
  return settings;
}

}  // namespace trainer
