// Picks out and adjusts settings, for a Configuration that needs only some of them.
#pragma once

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "config/settings.h"
#include "loader/catalog.h"

namespace trainer {

/// Joins two lists, of which the second takes precedence.
inline Settings operator+(Settings settings, const Settings& more) {
  settings.insert(settings.end(), more.begin(), more.end());
  return settings;
}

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
  return std::move(settings) +
         Settings{parse_override("checkpoint.name", "none"),
                  parse_override("backend.name", catalog.defaults().portable_backend)};
}

}  // namespace trainer
