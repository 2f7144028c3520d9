// The options that the core itself reads. Components declare all the others.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/component.h>
#include <trainer/api/options.h>

#include "config/settings.h"
#include "loader/catalog.h"

namespace trainer {

/// The most that `data.sequence_length` may be.
constexpr int64_t sequence_length_limit = 1 << 24;

struct CoreSection {
  std::string_view name;
  /// Set where the section's `name` key chooses a component.
  std::optional<Kind> kind;
  /// Declares the core's options in the section, `name` among them.
  void (*declare)(Options&);
  /// What its options, and those of its component, affect unless they declare otherwise.
  std::vector<OptionUse> uses;
  /// As if all its options, and those of its component, were `Option::per_start`.
  bool is_per_start = false;
};

/// In the order in which they are printed. `[[transform]]` has none of the core's, and comes last.
std::span<const CoreSection> core_sections();

/// Calls the section's `declare`, and gives its `name` the program's default.
void declare_core_options(const CoreSection& section, const Catalog& catalog, Options& options);

/// The core's options in one section, of which only these are read from the settings. It needs no
/// plugin, and the other settings need not be valid.
std::unique_ptr<Options> read_core_options(const std::string& section, const Settings& settings,
                                           std::initializer_list<const char*> names);

}  // namespace trainer
