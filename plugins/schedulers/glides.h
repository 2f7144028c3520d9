// The schedulers that go from a start to an end in a given number of steps.
#pragma once

#include "curve.h"

namespace trainer::schedulers {

class Glide : public Curve {
 public:
  void start(const SchedulerSetup& setup) override {
    options().resolve("steps", setup.run_steps);
    if (warms_up_ && setup.is_outermost && !options().has("start") &&
        !options().has("warmup_steps")) {
      options().resolve("warmup_fraction", 0.1);
    }
    Curve::start(setup);
  }

 protected:
  /// By default it warms up and ends at a tenth. With a `repetition` it falls to 0 in each cycle.
  static void declare_glide(Options& options, const char* repetition = nullptr) {
    const bool is_usual = repetition == nullptr;
    declare_start(options);
    declare_end(options, is_usual ? "0.1" : "0");
    declare_common(options,
                   is_usual ? "0.1 for [scheduler] itself, unless start is set; else 0" : "0",
                   "the run's")
        .words({"hold", "zero", "restart", "mirror", "stretch"})
        .by_default(is_usual ? "hold" : repetition);
  }

  explicit Glide(Options& options, bool is_usual = true) : Curve(options), warms_up_(is_usual) {
    resolve_end(options, is_usual ? 0.1 : 0);
  }

  /// Maps the share of the steps that are done to the share of the way from start to end.
  virtual double shape(double progress) const = 0;

 private:
  double along(double progress, double base) const {
    const double first = real_or("start", base);
    return std::lerp(first, end_from(first), shape(progress));
  }

  double at(int64_t position, double base) const final {
    return along(ratio(position, span()), base);
  }

  double past_end(int64_t position, double base) const final {
    position = std::max(position, span());
    const int64_t laps = position / span();
    const int64_t within = position % span();
    if (after() == "restart") {
      return at(within, base);
    }
    if (after() == "mirror") {
      return at(laps % 2 == 0 ? within : span() - within, base);
    }
    return along(after() == "stretch" ? ratio(position, (laps + 1) * span()) : 1, base);
  }

  bool warms_up_;
};

class Cosine : public Glide {
 public:
  static void declare_options(Options& options) { declare_glide(options); }
  explicit Cosine(Options& options, bool is_usual = true) : Glide(options, is_usual) {}

 private:
  double shape(double progress) const final { return eased(progress); }
};

class CosineAnnealing final : public Cosine {
 public:
  static void declare_options(Options& options) { declare_glide(options, "mirror"); }
  explicit CosineAnnealing(Options& options) : Cosine(options, false) {}
};

class CosineRestarts final : public Cosine {
 public:
  static void declare_options(Options& options) { declare_glide(options, "restart"); }
  explicit CosineRestarts(Options& options) : Cosine(options, false) {}
};

class Linear final : public Glide {
 public:
  static void declare_options(Options& options) { declare_glide(options); }
  explicit Linear(Options& options) : Glide(options) {}

 private:
  double shape(double progress) const override { return progress; }
};

class Polynomial final : public Glide {
 public:
  static void declare_options(Options& options) {
    declare_glide(options);
    declare_value(options, "power", "The exponent applied to the remaining fraction of the steps")
        .above(0)
        .by_default(1.0);
  }
  explicit Polynomial(Options& options) : Glide(options), power_(options.real("power")) {}

 private:
  double shape(double progress) const override { return 1 - std::pow(1 - progress, power_); }

  double power_;
};

class Wsd final : public Glide {
 public:
  static void declare_options(Options& options) {
    declare_glide(options);
    declare_updates(options, "decay_steps", "The length of the final decay, in updates");
    declare_value(options, "decay_fraction",
                  "The length of the final decay, as a fraction of the schedule")
        .by_default_from("0.2")
        .at_most(1);
    options
        .declare("shape", OptionType::choice, "The shape of the decay; sqrt falls fastest at first")
        .words({"linear", "cosine", "sqrt"})
        .by_default("linear");
  }

  explicit Wsd(Options& options) : Glide(options) {
    refuse_both(options, "decay_steps", "decay_fraction");
    if (!options.has("decay_steps")) {
      options.resolve("decay_fraction", 0.2);
    }
  }

  void start(const SchedulerSetup& setup) override {
    Glide::start(setup);
    const bool counts = options().has("decay_steps");
    const int64_t steps = options().integer("steps");
    const int64_t decay =
        counts ? options().integer("decay_steps") : share_of(steps, "decay_fraction");
    if (decay > span()) {
      log::warning(std::format("{}: the warm-up leaves only {} of the decay's {} steps",
                               options().section(), std::max<int64_t>(0, steps - warmup()), decay));
    }
    stable_share_ = 1 - ratio(std::min(decay, span()), span());
  }

 private:
  double shape(double progress) const override {
    if (progress >= 1 || progress <= stable_share_) {
      return progress >= 1 ? 1 : 0;
    }
    const double decayed = (progress - stable_share_) / (1 - stable_share_);
    if (options().is("shape", "linear")) {
      return decayed;
    }
    return options().is("shape", "cosine") ? eased(decayed) : std::sqrt(decayed);
  }

  double stable_share_ = 0;
};

}  // namespace trainer::schedulers
