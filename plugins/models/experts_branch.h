// A mixture of experts: a router sends each token to some of many MLPs, and drops none.
#pragma once

#include <optional>

#include "mlp_branch.h"
#include "modules.h"
#include "routed_experts.h"
#include "router.h"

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
  const DecoderConfig* config_;
  Router router_;
  RoutedExperts routed_;
  std::optional<sdk::LinearLayer> shared_gate_;
  std::optional<MlpBranch> shared_;
};

}  // namespace trainer::models
