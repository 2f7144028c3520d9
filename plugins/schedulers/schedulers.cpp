#include <cmath>
#include <cstdint>
#include <format>
#include <numbers>
#include <string>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/api/plugin.h>
#include <trainer/api/scheduler.h>

namespace trainer::schedulers {
namespace {

/// A linear rise from 0, so the first update moves no weight.
class Warmup {
 public:
  static void declare_options(Options& options, std::string default_fraction) {
    options.declare("warmup_steps", OptionType::integer, "The updates over which the rate rises")
        .at_least(0);
    options.declare("warmup_fraction", OptionType::real, "The warm-up as a share of the schedule")
        .by_default_from(std::move(default_fraction))
        .at_least(0)
        .at_most(1);
  }

  explicit Warmup(const Options& options) : options_(options) {
    if (options.has("warmup_steps") && options.has("warmup_fraction")) {
      options.refuse("warmup_steps", "warmup_fraction is set too; give only one of them");
    }
  }

  void start(int64_t schedule_steps) {
    if (options_.has("warmup_steps")) {
      steps_ = options_.integer("warmup_steps");
    } else if (options_.has("warmup_fraction")) {
      // Truncated as in MaxText, where 0.29 of 100 steps is 28.
      const double steps = static_cast<double>(schedule_steps) * options_.real("warmup_fraction");
      steps_ = steps < 0x1p63 ? static_cast<int64_t>(steps) : schedule_steps;
    }
    if (steps_ > schedule_steps) {
      log::warning(
          std::format("scheduler.warmup_steps ({}) outlasts the schedule ({} steps), so the rate "
                      "never reaches optimizer.lr",
                      steps_, schedule_steps));
    }
  }

  int64_t steps() const { return steps_; }

  double factor(int64_t applied) const {
    return applied < steps_ ? static_cast<double>(applied) / static_cast<double>(steps_) : 1.0;
  }

 private:
  const Options& options_;
  int64_t steps_ = 0;
};

class Constant final : public Scheduler {
 public:
  static void declare_options(Options& options) { Warmup::declare_options(options, "0"); }

  explicit Constant(Options& options) : warmup_(options) {}

  void start(const SchedulerSetup& setup) override { warmup_.start(setup.run_steps); }

  double value(int64_t applied, double base) const override {
    return base * warmup_.factor(applied);
  }

 private:
  Warmup warmup_;
};

class Cosine final : public Scheduler {
 public:
  static void declare_options(Options& options) {
    Warmup::declare_options(options, "0.1, unless warmup_steps is set");
    options.declare("final_fraction", OptionType::real, "The last rate, as a share of the highest")
        .by_default(0.1)
        .at_least(0)
        .at_most(1);
    options.declare("steps", OptionType::integer, "The length of the schedule, with its warm-up")
        .by_default_from("the run's")
        .at_least(1);
    options.declare("after", OptionType::choice, "Past the schedule, keep the last rate or use 0")
        .words({"hold", "zero"})
        .by_default("hold");
  }

  explicit Cosine(Options& options)
      : options_(options),
        warmup_(options),
        final_fraction_(options.real("final_fraction")),
        fraction_after_(options.is("after", "hold") ? final_fraction_ : 0.0) {
    if (!options.has("warmup_steps")) {
      options.resolve("warmup_fraction", 0.1);
    }
  }

  void start(const SchedulerSetup& setup) override {
    steps_ = options_.resolve("steps", setup.run_steps).integer();
    warmup_.start(steps_);
  }

  double value(int64_t applied, double base) const override {
    if (applied >= steps_) {
      return base * fraction_after_;
    }
    if (applied < warmup_.steps()) {
      return base * warmup_.factor(applied);
    }
    const double progress = static_cast<double>(applied - warmup_.steps()) /
                            static_cast<double>(steps_ - warmup_.steps());
    const double height = (1 + std::cos(std::numbers::pi * progress)) / 2;
    return base * std::lerp(final_fraction_, 1.0, height);
  }

 private:
  Options& options_;
  Warmup warmup_;
  double final_fraction_;
  double fraction_after_;
  int64_t steps_ = 0;
};

}  // namespace
}  // namespace trainer::schedulers

TRAINER_PLUGIN(registry) {
  using namespace trainer::schedulers;
  registry.add<Constant>("constant", "The optimizer's rate, after an optional warm-up");
  registry.add<Cosine>("cosine", "A linear warm-up, then half a cosine down to a floor");
}
