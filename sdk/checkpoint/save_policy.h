// Decides at which steps to save a checkpoint.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>

#include <trainer/api/checkpointer.h>
#include <trainer/api/options.h>

namespace trainer::sdk {

/// Declares an option that decides when to save, or what to keep.
Option& declare_rule(Options& options, std::string name, OptionType type, std::string help);

/// When a tier saves: whenever any rule says so, and always on preemption and on request. Both
/// periods are absolute, so a restart shifts neither.
struct SavePolicy {
  /// What the tier knows.
  struct Situation {
    /// The tier holds no checkpoint of the run, and has begun none.
    bool is_empty = false;
    /// The time since the tier's last regular commit. Empty while it is saving, and on all workers
    /// but one.
    std::optional<double> idle_seconds;
  };

  /// The share of the run's time that interim saves may take.
  static constexpr double share_of_the_time = 0.01;
  /// Assumed until a save has been timed.
  static constexpr double guessed_bytes_per_second = 1e9;

  /// The period in steps; 0 for none.
  int64_t every = 0;
  /// As in CheckpointSetup, if `every` is "epoch".
  std::function<bool(int64_t, int64_t)> ends_epoch_in;
  std::optional<double> every_seconds;
  /// Whether interim saves come between those of `every_seconds`, as often as their cost allows.
  bool saves_by_cost = false;
  std::set<int64_t> steps;
  /// Each multiple of this counts as one of `steps`; 0 for none.
  int64_t milestone_every = 0;
  bool continuous = false;
  bool at_start = false;
  bool at_end = true;

  /// Declares `every`, `every_seconds`, `at_steps`, `continuous`, `initial` and `final`.
  static void declare_options(Options& options);
  static SavePolicy from(Options& options);

  bool wants(const SaveMoment& moment, const Situation& situation) const;
  /// `idle_seconds` count from the last commit of any kind, which took `cost_seconds`.
  bool wants_interim(double idle_seconds, double cost_seconds) const;
  /// Whether any rule names a step after `after`, up to and including `last`.
  bool names_step_in(int64_t after, int64_t last) const;
  /// The same for `steps` and `milestone_every` alone.
  bool names_milestone_in(int64_t after, int64_t last) const;
};

}  // namespace trainer::sdk
