#pragma once

#include <trainer/api/options.h>
#include <trainer/api/tensor/parameter.h>

namespace trainer::optimizers {

/// How much each parameter decays.
class WeightDecay {
 public:
  static void declare_options(Options& options, double by_default) {
    options.declare("weight_decay", OptionType::real, "The strength of weight decay")
        .by_default(by_default)
        .at_least(0);
    options
        .declare("weight_decay_on", OptionType::choice,
                 "What decays: matrices spares norms and biases")
        .words({"matrices", "all"})
        .by_default("matrices");
  }

  explicit WeightDecay(const Options& options)
      : strength_(options.real("weight_decay")), on_all_(options.is("weight_decay_on", "all")) {}

  double of(const Parameter& parameter) const {
    const bool spared = parameter.role() == Role::norm || parameter.role() == Role::bias;
    return spared && !on_all_ ? 0 : strength_;
  }

 private:
  double strength_;
  bool on_all_;
};

}  // namespace trainer::optimizers
