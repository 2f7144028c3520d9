// Where a run's time went, over all its starts.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "observe/events.h"

namespace trainer {

/// Takes a run's events in order. Events of certain kinds end a stretch of time and say what it was
/// used for, so the categories add up to the whole.
class Goodput {
 public:
  enum class Use : uint8_t {
    productive,
    startup,
    data,
    save,
    restore,
    lost_progress,
    recovery,
    evaluation
  };
  static constexpr std::array<std::string_view, 8> names{"productive", "startup",   "data",
                                                         "save",       "restore",   "lost_progress",
                                                         "recovery",   "evaluation"};
  using Seconds = std::array<double, names.size()>;

  /// Reads a metrics file, and skips what cannot be read.
  static Goodput of_run(const std::filesystem::path& metrics_file);

  void take(const Event& event);
  /// The result is indexed by Use.
  Seconds seconds() const;
  /// Adds `goodput`, `wall_seconds`, and a field for each category.
  void describe_in(Event& event) const;

 private:
  struct Step {
    int64_t number = 0;
    double seconds = 0;
    /// The first step after a start or a regroup builds caches. Its extra time counts as this.
    std::optional<Use> warms_up_for;
  };

  double& total(Use use) { return totals_.at(static_cast<size_t>(use)); }
  /// Advances the clock to that time, and returns the seconds that have passed.
  double advance_to(double time);
  void resume_from(int64_t step, Use opening);
  void take_step(const Event& event);

  Seconds totals_{};
  /// The steps whose progress has not been lost.
  std::vector<Step> steps_;
  /// This is empty before the run has begun and after it has finished.
  std::optional<double> now_;
  Use opening_ = Use::startup;
  bool is_warm_ = false;
};

}  // namespace trainer
