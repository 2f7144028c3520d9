// The MLP of a layer, or its shared experts.
#pragma once

#include <string>

#include "modules.h"

namespace trainer::models {

/// The decoder's activation, gated if its MLP is.
sdk::Activation activation_of(const DecoderConfig& config, const at::Tensor& hidden);

class MlpBranch {
 public:
  explicit MlpBranch(const BlockModules& modules);

  at::Tensor operator()(const at::Tensor& normed, const Pass& pass,
                        const sdk::Remake& renormalise) const;

 private:
  /// It starts from a tensor that the backward pass keeps anyway.
  sdk::Remake reactivate(const at::Tensor& hidden, const Pass& pass) const;

  const DecoderConfig* config_;
  std::string activation_name_;
  sdk::LinearLayer input_;
  sdk::LinearLayer output_;
};

}  // namespace trainer::models
