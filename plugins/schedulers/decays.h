// The schedulers that need no end.
#pragma once

#include "curve.h"

namespace trainer::schedulers {

/// The start, times a function of the position.
class Decay : public Curve {
 protected:
  static void declare_decay(Options& options) {
    declare_start(options);
    declare_common(options);
  }
  using Curve::Curve;

  virtual double factor_at(int64_t position) const = 0;

 private:
  double at(int64_t position, double base) const final {
    return real_or("start", base) * factor_at(position);
  }
};

class Constant final : public Decay {
 public:
  static void declare_options(Options& options) { declare_decay(options); }
  explicit Constant(Options& options) : Decay(options) {}

  bool is_constant() const override { return true; }

 private:
  double factor_at(int64_t /*position*/) const override { return 1; }
};

class Periodic : public Decay {
 protected:
  static void declare_periodic(Options& options, const char* factor_help, bool is_staircase,
                               const Value& period = {}) {
    declare_decay(options);
    declare_value(options, "factor", factor_help);
    declare_updates(options, "period", "The updates in one period").by_default(period);
    options
        .declare("staircase", OptionType::boolean, "Change the value only after each whole period")
        .by_default(is_staircase);
  }

  explicit Periodic(Options& options) : Decay(options) {
    require(options, "factor");
    require(options, "period");
  }

  double periods_in(double updates) const {
    const double periods = updates / options().real("period");
    return options().boolean("staircase") ? std::floor(periods) : periods;
  }
};

class Exponential : public Periodic {
 public:
  static void declare_options(Options& options) { declare_periodic(options, factor_help, false); }
  explicit Exponential(Options& options) : Periodic(options) {}

 protected:
  static constexpr const char* factor_help = "Multiplies the value in each period";

 private:
  double factor_at(int64_t position) const final {
    return std::pow(options().real("factor"), periods_in(static_cast<double>(position)));
  }
};

class Stepwise final : public Exponential {
 public:
  static void declare_options(Options& options) { declare_periodic(options, factor_help, true); }
  using Exponential::Exponential;
};

class Multiplicative final : public Exponential {
 public:
  static void declare_options(Options& options) {
    declare_periodic(options, factor_help, false, 1);
  }
  using Exponential::Exponential;
};

class InverseTime final : public Periodic {
 public:
  static void declare_options(Options& options) {
    declare_periodic(options, "Each period adds this to the divisor, which begins at 1", false);
    declare_value(options, "power",
                  "The exponent applied to the update count, before it is divided by period")
        .by_default(1.0);
  }
  explicit InverseTime(Options& options) : Periodic(options) {}

 private:
  double factor_at(int64_t position) const override {
    const double time = std::pow(static_cast<double>(position), options().real("power"));
    return 1 / (1 + (options().real("factor") * periods_in(time)));
  }
};

class InverseSqrt final : public Decay {
 public:
  static void declare_options(Options& options) {
    declare_decay(options);
    declare_updates(options, "flat_steps", "The value stays constant until this update")
        .by_default_from("the last of the warm-up, or 1");
    declare_value(options, "factor", "The value is start * factor / sqrt(updates)")
        .by_default_from("the root of flat_steps");
  }
  explicit InverseSqrt(Options& options) : Decay(options) {}

 private:
  // The warm-up's updates count too, as is usual for this schedule.
  double factor_at(int64_t position) const override {
    const double flat = real_or("flat_steps", std::max(1.0, static_cast<double>(warmup())));
    return real_or("factor", std::sqrt(flat)) /
           std::sqrt(std::max(flat, static_cast<double>(position + warmup())));
  }
};

inline void declare_milestones(Options& options) {
  declare_updates(options, "milestones", "The update counts at which the value changes")
      .at_least(0)
      .list();
}

class MultiStep final : public Decay {
 public:
  static void declare_options(Options& options) {
    declare_decay(options);
    declare_value(options, "factor", "Multiplies the value at each milestone");
    declare_milestones(options);
  }

  explicit MultiStep(Options& options) : Decay(options) {
    require(options, "factor");
    require(options, "milestones");
    milestones_ = read_milestones(options, true);
  }

 private:
  double factor_at(int64_t position) const override {
    return std::pow(options().real("factor"), passed(milestones_, position + warmup()));
  }

  std::vector<int64_t> milestones_;
};

class Piecewise final : public Curve {
 public:
  static void declare_options(Options& options) {
    declare_value(options, "values", "The values, in order; one more than there are milestones")
        .list();
    declare_milestones(options);
    declare_common(options);
  }

  explicit Piecewise(Options& options) : Curve(options), values_(options.reals("values")) {
    require(options, "milestones");
    milestones_ = read_milestones(options, false);
    if (values_.size() != milestones_.size() + 1) {
      options.refuse("values", std::format("give {}, one more than there are milestones",
                                           milestones_.size() + 1));
    }
  }

 private:
  double at(int64_t position, double /*base*/) const override {
    return values_[passed(milestones_, position + warmup())];
  }

  std::vector<double> values_;
  std::vector<int64_t> milestones_;
};

}  // namespace trainer::schedulers
