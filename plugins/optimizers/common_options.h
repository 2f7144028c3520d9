// The options that several optimizers have, under one name and one help text.
#pragma once

#include <trainer/api/options.h>

namespace trainer::optimizers {

inline Option& declare_real(Options& options, const char* name, const char* help, double value) {
  return options.declare(name, OptionType::real, help).by_default(value).at_least(0);
}

inline Option& declare_switch(Options& options, const char* name, const char* help, bool value) {
  return options.declare(name, OptionType::boolean, help).by_default(value);
}

inline Option& declare_pair(Options& options, const char* name, const char* help) {
  return options.declare(name, OptionType::real, help).list(2).at_least(0);
}

inline Option& declare_betas(Options& options) {
  return declare_pair(options, "betas", "The decay rates of the first and second moments")
      .below(1)
      .shapes_state();
}

inline Option& declare_eps(Options& options) {
  return options
      .declare("eps", OptionType::real, "Added to the denominator, for numerical stability")
      .above(0)
      .shapes_state();
}

inline void declare_eps_root(Options& options) {
  declare_real(options, "eps_root", "Added to the second moment, inside the square root", 0);
}

inline void declare_moment_dtypes(Options& options) {
  options
      .declare("state_dtype", OptionType::choice,
               "The dtype of the moments of matrices, with stochastic rounding")
      .words({"fp32", "bf16", "int8"})
      .by_default("fp32")
      .on_resume(OnResume::fixed);
  options
      .declare("first_moment_dtype", OptionType::choice,
               "The dtype of the first moment alone, as in optax")
      .words({"fp32", "bf16"})
      .by_default("fp32")
      .on_resume(OnResume::fixed);
}

struct Betas {
  explicit Betas(const Options& options)
      : first(options.reals("betas")[0]), second(options.reals("betas")[1]) {}

  double first;
  double second;
};

}  // namespace trainer::optimizers
