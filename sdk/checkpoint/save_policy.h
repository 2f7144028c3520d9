#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include <trainer/api/checkpointer.h>
#include <trainer/api/options.h>

namespace trainer::sdk {

/// When a tier saves: whenever any rule says so, and always on preemption and on request. Both
/// periods are absolute, so a restart shifts neither.
struct SavePolicy {
  /// What the tier knows.
  struct Situation {
    /// It holds no checkpoint of the run, and has begun none.
    bool is_empty = false;
    /// Since its last commit; nothing while it is saving, and on all workers but one.
    std::optional<double> idle_seconds;
  };

  /// 0 for none.
  int64_t every = 0;
  std::optional<double> every_seconds;
  std::set<int64_t> steps;
  bool continuous = false;
  bool at_start = false;
  bool at_end = true;

  /// `every`, `every_seconds`, `at_steps`, `continuous`, `initial` and `final`.
  static void declare_options(Options& options);
  static SavePolicy from(Options& options);

  bool wants(const SaveMoment& moment, const Situation& situation) const;
  /// Whether `every` or `steps` names a step after `after`, up to and with `last`.
  bool names_step_in(int64_t after, int64_t last) const;
};

}  // namespace trainer::sdk
