// The options of weight decay, which decide how much each parameter decays.
#pragma once

#include <trainer/api/options.h>
#include <trainer/api/tensor/optimizer.h>

namespace trainer::optimizers {

/// The strength of one parameter's decay in one update: `factor`, times `scheduled` if defined.
struct Decay {
  double factor = 0;
  at::Tensor scheduled;
};

struct WeightDecay {
  /// Returns the option `weight_decay`, so that the caller can give it a default.
  static Option& declare_options(Options& options) {
    Option& strength =
        options.declare("weight_decay", OptionType::real, "The strength of weight decay");
    options
        .declare("weight_decay_on", OptionType::choice,
                 "Which parameters get weight decay; matrices excludes norms and biases")
        .words({"matrices", "all"})
        .by_default("matrices")
        .limits_decay();
    return strength.at_least(0);
  }

  static WeightDecay from(const Options& options) {
    return {options.real("weight_decay"), options.is("weight_decay_on", "all")};
  }

  Decay of(const Parameter& parameter, const Update& update) const {
    if (!on_all && (parameter.role() == Role::norm || parameter.role() == Role::bias)) {
      return {};
    }
    return of_matrices(update);
  }

  Decay of_matrices(const Update& update) const {
    return follows_schedule && update.weight_decay.defined() ? Decay{1, update.weight_decay}
                                                             : Decay{strength};
  }

  double strength = 0;
  bool on_all = false;
  bool follows_schedule = true;
};

}  // namespace trainer::optimizers
