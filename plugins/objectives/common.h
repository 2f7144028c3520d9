// What the objectives with a reference model share.
#pragma once

#include <trainer/api/options.h>
#include <trainer/api/tensor/objective.h>

namespace trainer::objectives {

inline constexpr const char* reference_key = "reference";

inline void declare_preference_beta(Options& options) {
  options
      .declare("beta", OptionType::real,
               "The strength of the KL penalty; higher keeps the model closer to the reference")
      .by_default(0.1)
      .above(0);
}

/// The host compares its weights with those that the run recorded, so it may move.
inline void declare_reference(Options& options) {
  options
      .declare(reference_key, OptionType::path,
               "The reference model: a folder, a run or a Hub name")
      .by_default_from("the model as the run began")
      .per_host()
      .on_resume(OnResume::harmless);
}

inline void declare_dropout_switch(Options& options, bool by_default) {
  options
      .declare("disable_dropout", OptionType::boolean,
               "Turn off dropout in the model and its adapters")
      .by_default(by_default);
}

/// Reports the mean of the values, or of those that `mask` has a 1 for.
inline void add_mean(ObjectiveBatch& batch, std::string_view name, const at::Tensor& values,
                     const at::Tensor& mask = {}) {
  const at::Tensor counted = mask.defined() ? mask : values.new_ones(values.sizes(), at::kFloat);
  batch.add_metric(name, values.detach().mul(counted).sum(), counted.sum());
}

}  // namespace trainer::objectives
