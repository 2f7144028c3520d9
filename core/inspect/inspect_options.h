// Reads and checks the sections [profile] and [debug].
#pragma once

#include <cstdint>
#include <optional>

#include "config/configuration.h"

namespace trainer {

/// A window of `steps` steps that begins at `first` and repeats with the period `every`.
struct StepWindow {
  int64_t first = 1;
  int64_t steps = INT64_MAX;
  /// 0 means that the window does not repeat.
  int64_t every = 0;

  bool has(int64_t step) const { return step >= first && place_of(step) < steps; }
  bool ends_with(int64_t step) const { return has(step) && place_of(step) == steps - 1; }
  /// Warns, in the name of that section, unless the window has a step from `from` to `to`.
  void warn_if_outside(std::string_view section, int64_t from, int64_t to) const;

 private:
  int64_t place_of(int64_t step) const { return every > 0 ? (step - first) % every : step - first; }
};

// Both return nothing if the section asks for nothing.
std::optional<StepWindow> profile_window(const Options& profile);
std::optional<StepWindow> debug_window(const Options& debug);

/// Refuses what would have no effect, and gives listeners their names.
void check_inspect_options(Configuration& configuration);

}  // namespace trainer
