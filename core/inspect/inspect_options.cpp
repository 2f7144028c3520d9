#include "inspect/inspect_options.h"

#include <algorithm>
#include <format>
#include <set>
#include <string>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

namespace trainer {
namespace {

StepWindow window_in(const Options& options, StepWindow window) {
  window.every = options.has("every") ? options.integer("every") : 0;
  window.first = options.has("first") ? options.integer("first") : window.first;
  window.steps = options.has("steps") ? options.integer("steps")
                 : window.every > 0   ? std::min(window.steps, window.every)
                                      : window.steps;
  if (window.every > 0 && window.steps > window.every) {
    options.refuse("steps", std::format("it cannot be more than {}.every", options.section()));
  }
  return window;
}

void refuse_any(const Options& options, std::initializer_list<const char*> keys,
                std::string_view needed) {
  for (const char* key : keys) {
    if (options.has(key)) {
      options.refuse(key, std::format("it has no effect without {}", needed));
    }
  }
}

void check_listeners(const Options& debug) {
  std::set<std::string> names;
  for (const Tables::Entry& entry : debug.tables("listener")) {
    Options& listener = *entry.options;
    if (!listener.has("type") || listener.strings("tensors").empty()) {
      throw Refusal(listener.section() +
                    R"( needs a `type`, summary or norm, and `tensors`, such as "*.fwd")");
    }
    const std::string& name = listener.resolve("name", listener.value("type")).string();
    if (name.empty() || name.find_first_of("/\\") != std::string::npos || name.starts_with('.')) {
      listener.refuse("name", "give a word, with no slash and no dot at its start");
    }
    if (!names.insert(name).second) {
      listener.refuse("name", "another listener has it too; give each its own");
    }
  }
}

}  // namespace

void StepWindow::warn_if_outside(std::string_view section, int64_t from, int64_t to) const {
  const int64_t next = from <= first || every == 0 ? first : from + every - place_of(from);
  if (from <= to && !has(from) && (next < from || next > to)) {
    log::warning(std::format("[{0}] chooses none of the steps from {1} to {2}; change {0}.first",
                             section, from, to));
  }
}

std::optional<StepWindow> profile_window(const Options& profile) {
  // The first two steps build caches.
  constexpr StepWindow usual{.first = 3, .steps = 5};
  const bool is_on = profile.has("first") || profile.has("steps") || profile.has("every");
  return is_on ? std::optional(window_in(profile, usual)) : std::nullopt;
}

std::optional<StepWindow> debug_window(const Options& debug) {
  const bool dumps_all = debug.boolean("activations");
  if (!dumps_all && !debug.boolean("inputs") && !debug.boolean("statistics") &&
      debug.tables("listener").empty()) {
    return std::nullopt;
  }
  return window_in(debug, {.steps = dumps_all || debug.has("every") ? 1 : INT64_MAX});
}

void check_inspect_options(Configuration& configuration) {
  if (const Options& profile = configuration.core("profile"); !profile_window(profile)) {
    refuse_any(profile, {"all_workers", "wait_for_device"},
               "profile.first, profile.steps or profile.every");
  }
  const Options& debug = configuration.core("debug");
  if (!debug_window(debug)) {
    refuse_any(debug, {"first", "steps", "every"},
               "debug.inputs, debug.activations, debug.statistics or a listener");
  }
  check_listeners(debug);
}

}  // namespace trainer
