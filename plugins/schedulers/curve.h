// What all schedulers but the composites share: a length, a warm-up, and what comes after the end.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <format>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/log.h>
#include <trainer/api/options.h>
#include <trainer/api/scheduler.h>

namespace trainer::schedulers {

/// Rises from 0 to 1, slowly at both ends.
inline double eased(double progress) {
  return (1 - std::cos(std::numbers::pi * progress)) / 2;
}

inline double ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

inline Option& declare_value(Options& options, const char* name, const char* help) {
  return options.declare(name, OptionType::real, help).at_least(0);
}

inline Option& declare_updates(Options& options, const char* name, const char* help) {
  return options.declare(name, OptionType::integer, help).at_least(1);
}

inline void declare_start(Options& options) {
  declare_value(options, "start",
                "The initial value (the peak learning rate), reached after any warm-up")
      .by_default_from("the optimizer's");
}

inline void declare_end(Options& options, const char* default_fraction) {
  declare_value(options, "end", "The final value");
  declare_value(options, "final_fraction", "The final value as a fraction of start")
      .by_default_from(default_fraction);
}

inline void require(const Options& options, const char* name) {
  if (!options.has(name)) {
    options.refuse(name, "this scheduler needs it. " + options.find(name)->help());
  }
}

inline void refuse_both(const Options& options, const char* one, const char* other) {
  if (options.has(one) && options.has(other)) {
    options.refuse(one, std::format("{} is set too; give only one of them", other));
  }
}

inline void resolve_end(Options& options, double default_fraction) {
  refuse_both(options, "end", "final_fraction");
  if (!options.has("end")) {
    options.resolve("final_fraction", default_fraction);
  }
}

inline std::vector<int64_t> read_milestones(const Options& options, bool may_repeat) {
  std::vector<int64_t> milestones;
  for (const Value& milestone : options.value("milestones").list()) {
    if (!milestones.empty() && milestone.integer() < milestones.back() + (may_repeat ? 0 : 1)) {
      options.refuse("milestones", "they must be increasing");
    }
    milestones.push_back(milestone.integer());
  }
  return milestones;
}

inline int64_t passed(const std::vector<int64_t>& milestones, int64_t position) {
  return std::ranges::upper_bound(milestones, position) - milestones.begin();
}

/// A scheduler that can state its starting value, by which a chain divides its values.
class Starting : public Scheduler {
 public:
  virtual double start_value(double base) const = 0;
};

class Curve : public Starting {
 public:
  double start_value(double base) const final {
    const bool has_plain_start =
        options_.find("start") != nullptr && options_.find("peak") == nullptr;
    return has_plain_start ? real_or("start", base) : at(0, base);
  }

  std::optional<int64_t> length() const final {
    return options_.has("steps") ? std::optional(options_.integer("steps")) : std::nullopt;
  }

  void start(const SchedulerSetup& setup) override {
    steps_ = length();
    const int64_t steps = steps_.value_or(setup.run_steps);
    if (options_.has("warmup_steps")) {
      warmup_ = options_.integer("warmup_steps");
    } else if (options_.has("warmup_fraction")) {
      warmup_ = share_of(steps, "warmup_fraction");
    }
    if (warmup_ > steps) {
      log::warning(std::format(
          "{}.warmup_steps ({}) outlasts the schedule ({} steps), so the value never reaches its "
          "start",
          options_.section(), warmup_, steps));
    }
    if (!steps_ && options_.is("after", "zero")) {
      options_.refuse("after", "this schedule has no end; give it `steps`");
    }
    after_ = options_.string("after");
  }

  double value(int64_t applied, double base) const final {
    if (steps_ && applied >= *steps_) {
      return after_ == "zero" ? 0 : past_end(applied - warmup_, base);
    }
    // A linear rise from 0, so the first update moves no weight.
    return applied < warmup_ ? at(0, base) * ratio(applied, warmup_) : at(applied - warmup_, base);
  }

 protected:
  /// Returns `after`, so that a scheduler can give it more words.
  static Option& declare_common(Options& options, const char* default_warmup = "0",
                                const char* default_steps = "no end") {
    declare_updates(options, "steps", "The length of the schedule, including its warm-up")
        .by_default_from(default_steps);
    declare_updates(options, "warmup_steps", "The length of the linear warm-up from 0, in updates")
        .at_least(0);
    declare_value(options, "warmup_fraction",
                  "The length of the warm-up, as a fraction of the schedule")
        .by_default_from(default_warmup)
        .at_most(1);
    return options.declare("after", OptionType::choice, "What happens after the schedule ends")
        .words({"hold", "zero"})
        .by_default("hold");
  }

  explicit Curve(Options& options) : options_(options) {
    refuse_both(options, "warmup_steps", "warmup_fraction");
  }

  /// `position` counts from the end of the warm-up.
  virtual double at(int64_t position, double base) const = 0;
  virtual double past_end(int64_t /*position*/, double base) const { return at(span(), base); }

  Options& options() const { return options_; }
  const std::string& after() const { return after_; }
  int64_t warmup() const { return warmup_; }
  /// The steps after the warm-up; at least 1.
  int64_t span() const { return std::max<int64_t>(1, steps_.value_or(0) - warmup_); }

  double real_or(const char* name, double fallback) const {
    return options_.has(name) ? options_.real(name) : fallback;
  }
  double end_from(double start) const {
    return options_.has("end") ? options_.real("end") : start * options_.real("final_fraction");
  }
  /// Truncated as in MaxText, where 0.29 of 100 steps is 28.
  int64_t share_of(int64_t steps, const char* fraction) const {
    const double share = static_cast<double>(steps) * options_.real(fraction);
    return share < 0x1p63 ? static_cast<int64_t>(share) : steps;
  }

 private:
  Options& options_;
  std::optional<int64_t> steps_;
  int64_t warmup_ = 0;
  std::string after_;
};

}  // namespace trainer::schedulers
