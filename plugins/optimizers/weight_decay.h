#pragma once

#include <string>
#include <utility>

#include <trainer/api/options.h>
#include <trainer/api/tensor/parameter.h>

namespace trainer::optimizers {

/// How much each parameter decays.
class WeightDecay {
 public:
  static void declare_options(Options& options, std::string default_in_words) {
    options.declare("weight_decay", OptionType::real, "The strength of weight decay")
        .by_default_from(std::move(default_in_words))
        .at_least(0);
    options
        .declare("weight_decay_on", OptionType::choice,
                 "What decays: matrices spares norms and biases")
        .words({"matrices", "all"})
        .by_default("matrices");
  }

  WeightDecay(Options& options, double by_default)
      : strength_(options.resolve("weight_decay", by_default).real()),
        on_all_(options.is("weight_decay_on", "all")) {}

  double of(const Parameter& parameter) const {
    const bool spared = parameter.role() == Role::norm || parameter.role() == Role::bias;
    return spared && !on_all_ ? 0 : strength_;
  }

 private:
  double strength_;
  bool on_all_;
};

}  // namespace trainer::optimizers
