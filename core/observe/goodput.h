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

/// Takes a run's events in order. Each of some kinds ends a stretch of time and says what it was
/// for, so the categories add up to the whole.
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

  /// From a metrics file. What cannot be read is passed over.
  static Goodput of_run(const std::filesystem::path& metrics_file);

  void take(const Event& event);
  /// By Use.
  Seconds seconds() const;
  /// Adds `goodput`, `wall_seconds`, and a field for each category.
  void describe_in(Event& event) const;

 private:
  struct Step {
    int64_t number = 0;
    double seconds = 0;
    /// For the first step after a start or a regroup, which builds caches: what its excess counts
    /// as.
    std::optional<Use> warms_up_for;
  };

  double& total(Use use) { return totals_.at(static_cast<size_t>(use)); }
  /// Moves on to that time, and returns the seconds that this took.
  double advance_to(double time);
  void resume_from(int64_t step, Use opening);
  void take_step(const Event& event);

  Seconds totals_{};
  /// Those that are not lost.
  std::vector<Step> steps_;
  /// Nothing while the run has not begun, or is finished.
  std::optional<double> now_;
  Use opening_ = Use::startup;
  bool is_warm_ = false;
};

}  // namespace trainer
