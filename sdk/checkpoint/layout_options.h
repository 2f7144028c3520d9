#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

/// Empty if there is no such entry.
template <class Values>
Value value_at(const Values& values, const typename Values::key_type& key) {
  const auto found = values.find(key);
  return found == values.end() ? Value() : found->second;
}

/// For a layout to refuse what it cannot carry: a key under one of `prefixes` that has a value
/// other than false.
inline std::optional<std::string> first_option_in_use(
    const OptionValues& options, std::initializer_list<std::string_view> prefixes) {
  for (const auto& entry : options) {
    const auto begins_it = [&](std::string_view prefix) { return entry.first.starts_with(prefix); };
    if (!entry.second.empty() && entry.second != Value(false) &&
        std::ranges::any_of(prefixes, begins_it)) {
      return entry.first;
    }
  }
  return std::nullopt;
}

}  // namespace trainer::sdk
