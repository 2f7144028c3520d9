#pragma once

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "config/settings.h"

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
inline Settings without_a_machine(Settings settings) {
  settings.insert(settings.end(), {parse_override("checkpoint.name", "none"),
                                   parse_override("backend.name", "reference")});
  return settings;
}

}  // namespace trainer
