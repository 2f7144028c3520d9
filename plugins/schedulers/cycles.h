// The schedulers that rise from their start to a peak, which is the optimizer's value.
#pragma once

#include <utility>

#include "curve.h"

namespace trainer::schedulers {

inline void declare_start_and_peak(Options& options, const char* default_start) {
  declare_value(options, "start", "The initial value").by_default_from(default_start);
  declare_value(options, "peak", "The highest value").by_default_from("the optimizer's");
}

class Cyclic final : public Curve {
 public:
  static void declare_options(Options& options) {
    declare_start_and_peak(options, "a tenth of the peak");
    declare_updates(options, "up_steps", "The updates in the rising half of a cycle")
        .by_default(2000);
    declare_updates(options, "down_steps", "The updates in the falling half of a cycle")
        .by_default_from("up_steps");
    options
        .declare("mode", OptionType::choice,
                 "triangular2 halves the amplitude in each cycle; exp_range multiplies it by "
                 "factor in each update")
        .words({"triangular", "triangular2", "exp_range"})
        .by_default("triangular");
    declare_value(options, "factor", "For exp_range: multiplies the amplitude in each update")
        .by_default_from("1");
    declare_common(options);
  }

  explicit Cyclic(Options& options) : Curve(options) {
    if (options.has("factor") && !options.is("mode", "exp_range")) {
      options.refuse("factor", R"(it has no effect without mode = "exp_range")");
    }
  }

 private:
  double at(int64_t position, double base) const override {
    const auto updates = static_cast<double>(position);
    const double up = options().real("up_steps");
    const double down = real_or("down_steps", up);
    const double within = std::fmod(updates, up + down);
    const double height = within <= up ? within / up : (up + down - within) / down;
    const double fading = options().is("mode", "triangular2")
                              ? std::exp2(-std::floor(updates / (up + down)))
                              : std::pow(real_or("factor", 1), updates);
    const double peak = real_or("peak", base);
    return std::lerp(real_or("start", peak / 10), peak, height * fading);
  }
};

class OneCycle final : public Curve {
 public:
  static void declare_options(Options& options) {
    declare_start_and_peak(options, "a 25th of the peak");
    declare_end(options, "1e-4");
    declare_value(options, "up_fraction", "The fraction of the steps spent rising to the peak")
        .at_most(1)
        .by_default(0.3);
    options
        .declare("three_phase", OptionType::boolean,
                 "Return to the initial value before the final decay")
        .by_default(false);
    options.declare("shape", OptionType::choice, "The shape of each rise and fall")
        .words({"cosine", "linear"})
        .by_default("cosine");
    declare_common(options, "0", "the run's");
  }

  explicit OneCycle(Options& options) : Curve(options) {
    resolve_end(options, 1e-4);
    if (options.boolean("three_phase") && options.real("up_fraction") > 0.5) {
      options.refuse("up_fraction", "with three_phase it can be at most 0.5");
    }
  }

  void start(const SchedulerSetup& setup) override {
    options().resolve("steps", setup.run_steps);
    Curve::start(setup);
  }

 private:
  double at(int64_t position, double base) const override {
    const double peak = real_or("peak", base);
    const double first = real_or("start", peak / 25);
    const double top = (options().real("up_fraction") * static_cast<double>(span())) - 1;
    // Positions and values. As in PyTorch, the positions are not rounded.
    std::vector<std::pair<double, double>> knots{{0, first}, {top, peak}};
    if (options().boolean("three_phase")) {
      knots.emplace_back(2 * top, first);
    }
    knots.emplace_back(static_cast<double>(span() - 1), end_from(first));

    const auto now = static_cast<double>(position);
    const auto next =
        std::ranges::find_if(knots, [&](const auto& knot) { return knot.first > now; });
    if (next == knots.end()) {
      return knots.back().second;
    }
    const double progress = (now - next[-1].first) / (next->first - next[-1].first);
    return std::lerp(next[-1].second, next->second,
                     options().is("shape", "cosine") ? eased(progress) : progress);
  }
};

}  // namespace trainer::schedulers
