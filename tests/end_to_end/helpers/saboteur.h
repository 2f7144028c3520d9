#pragma once

#include <algorithm>
#include <csignal>
#include <limits>
#include <string_view>

#include <trainer/api/error.h>
#include <trainer/api/options.h>
#include <trainer/api/tensor/transform.h>

namespace trainer::probes {

/// Harms the run at chosen steps.
class Saboteur final : public Transform {
 public:
  static void declare_options(Options& options) {
    const auto declare_steps = [&](const char* name, const char* help) {
      options.declare(name, OptionType::integer, help)
          .list()
          .by_default(Value::List{})
          .on_resume(OnResume::harmless);
    };
    declare_steps("nan_gradient_at", "The steps whose gradient gets a NaN");
    declare_steps("nan_weight_at", "The steps after which a weight is NaN");
    declare_steps("throw_at", "The steps in which one worker throws");
    declare_steps("signal_at", "The steps in which the signal is raised");
    options.declare("signal", OptionType::integer, "Its number")
        .by_default(SIGTERM)
        .on_resume(OnResume::harmless);
  }

  explicit Saboteur(Options& options) : options_(options) {}

  void declare(const TransformSetup& setup) override {
    victim_ = *std::ranges::find(setup.graph->parameters(), "norm.weight", &Parameter::name);
  }

  void transform_gradients(const TransformStep& step) override {
    if (is_due("nan_gradient_at", step) && has_last_element()) {
      victim_->gradient().select(0, 0).fill_(nan);
    }
    if (is_due("throw_at", step) && has_last_element()) {
      throw Error("sabotage");
    }
    if (is_due("signal_at", step)) {
      (void)std::raise(static_cast<int>(options_.integer("signal")));
    }
  }

  void transform_weights(const TransformStep& step) override {
    if (is_due("nan_weight_at", step) && has_last_element()) {
      victim_->master().select(0, 0).fill_(nan);
      victim_->mark_written();
    }
  }

 private:
  static constexpr double nan = std::numeric_limits<double>::quiet_NaN();

  /// Only one shard is harmed.
  bool has_last_element() const {
    const Slice& slice = victim_->slice();
    return victim_->is_here() && slice.start[0] + slice.extent[0] == victim_->shape()[0];
  }

  bool is_due(std::string_view option, const TransformStep& step) const {
    return std::ranges::count(options_.value(option).list(), Value(step.step)) > 0;
  }

  const Options& options_;
  Parameter* victim_ = nullptr;
};

}  // namespace trainer::probes
