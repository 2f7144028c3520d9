// Decides which checkpoints to keep and which to delete.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <trainer/api/options.h>

namespace trainer::sdk {

/// Which of a run's checkpoints a tier keeps: those that any rule chooses. The rules are Orbax's,
/// with some added, and never go by the times of files.
struct Retention {
  struct Checkpoint {
    int64_t step = 0;
    /// The Unix seconds of its commit.
    double time = 0;
    std::optional<double> metric;
    /// It was saved between the regular ones, and does not push those out of the `latest`.
    bool is_interim = false;
    /// A milestone after this step was never saved, and this checkpoint takes its place.
    std::optional<int64_t> stands_in_after;
    /// It holds, or stands in for, the state before the run's first step.
    bool is_initial = false;

    int64_t first_step_it_stands_for() const { return stands_in_after.value_or(step - 1) + 1; }
    bool stands_for(int64_t other) const {
      return first_step_it_stands_for() <= other && other <= step;
    }
  };

  struct Period {
    enum class Rule {
      multiple,  ///< The multiples of `steps`.
      spaced,    ///< The first, and each that is `steps` or more after the last one chosen.
      nearest,   ///< The nearest to each multiple, and the newest.
    };

    int64_t steps = 1;
    Rule rule = Rule::multiple;
    /// Only the newest so many of those.
    std::optional<int64_t> count;
  };

  struct Best {
    /// While there are no more checkpoints than this, all are kept. The newer wins a tie.
    int64_t count = 1;
    /// A field of the `eval` event.
    std::string metric = "loss";
    bool highest = false;
    bool keeps_unmeasured = false;

    bool is_as_good(double value, double other) const {
      return highest ? value >= other : value <= other;
    }
  };

  /// Empty to keep all checkpoints.
  std::optional<int64_t> latest;
  std::optional<Period> period;
  /// Keeps the first checkpoint, and each that came this long after the last one chosen.
  std::optional<double> every_seconds;
  /// Keeps the checkpoints that came at most this long before the newest.
  std::optional<double> within_seconds;
  std::optional<Best> best;
  std::set<int64_t> steps;
  bool initial = false;
  /// Keeps the newest checkpoint at or before this step, and the one that is to succeed it.
  std::optional<int64_t> reach_back_to;

  /// Declares `keep` and `keep_*`. `keep` is at least 1, so that the newest checkpoint always
  /// stays.
  static void declare_options(Options& options);
  /// `evaluates` is whether steps before the last are evaluated; then the best is kept by default.
  static Retention from(const Options& options, bool evaluates = false);
  /// How any checkpointer's options rank evaluations: by the lowest loss, if they do not say.
  static Best ranking_in(const Options& options);

  bool keeps_all() const { return !latest; }
  /// Returns the steps that may be deleted. Both lists are oldest first.
  std::vector<int64_t> expired(std::span<const Checkpoint> checkpoints) const;
};

}  // namespace trainer::sdk
