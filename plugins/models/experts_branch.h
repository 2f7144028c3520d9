// A mixture of experts: a router sends each token to some of many MLPs, and drops none.
#pragma once

#include <optional>
#include <vector>

#include "mlp_branch.h"
#include "modules.h"

namespace trainer::models {

class ExpertsBranch {
 public:
  struct Result {
    at::Tensor output;
    /// See `usage_of`. Undefined when predicting.
    at::Tensor usage;
  };

  explicit ExpertsBranch(const BlockModules& modules);

  Result operator()(const at::Tensor& normed, const Pass& pass,
                    const sdk::Remake& renormalise) const;

 private:
  /// `gates` and `chosen` are [B, T, the active experts].
  at::Tensor run_routed(const at::Tensor& normed, const at::Tensor& gates, const at::Tensor& chosen,
                        const Pass& pass) const;

  const DecoderConfig* config_;
  sdk::LinearLayer router_;
  std::vector<const Site*> inputs_;
  const Site* output_;
  std::optional<sdk::LinearLayer> shared_gate_;
  std::optional<MlpBranch> shared_;
};

}  // namespace trainer::models
