// The options that the core itself reads. Components declare all the others.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include <trainer/api/component.h>
#include <trainer/api/options.h>

namespace trainer {

struct CoreSection {
  std::string_view name;
  /// Set where the section's `name` key chooses a component.
  std::optional<Kind> kind;
  /// Declares the core's options in the section, `name` among them.
  void (*declare)(Options&);
};

/// In the order in which they are printed. `[[transform]]` has none of the core's, and comes last.
std::span<const CoreSection> core_sections();

}  // namespace trainer
