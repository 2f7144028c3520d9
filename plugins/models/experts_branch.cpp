#include "experts_branch.h"

#include "balance.h"

namespace trainer::models {
namespace {

// No loss depends on the tokens after a sequence's last target. A span cannot tell where that is,
// and joined sequences have lost those tokens already.
at::Tensor without_padding(const at::Tensor& chosen, int64_t no_expert, const Batch& batch) {
  if (!batch.weights.defined() || batch.cut) {
    return chosen;
  }
  const at::Tensor targets_to_come = batch.weights.gt(0).flip(1).cumsum(1).flip(1);
  return chosen.masked_fill(targets_to_come.eq(0).unsqueeze(2), no_expert);
}

}  // namespace

ExpertsBranch::ExpertsBranch(const BlockModules& modules)
    : config_(&modules.config), router_(modules), routed_(modules) {
  if (config_->mixture.has_shared_gate) {
    shared_gate_.emplace(modules.unsplit_input(Role::other, Part::shared_expert_gate));
  }
  if (config_->mixture.shared_width > 0) {
    shared_.emplace(modules);
  }
}

ExpertsBranch::Result ExpertsBranch::operator()(const at::Tensor& normed, const Pass& pass,
                                                const sdk::Remake& renormalise) const {
  // The router and the statistics stay in fp32.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const RouterChoice choice = router_(normed, pass);
  const at::Tensor chosen = without_padding(choice.chosen, config_->mixture.experts, *pass.batch);
  Result result{
      routed_(normed.flatten(0, 1), chosen.flatten(0, 1), choice.gates.flatten(0, 1), pass)
          .view(normed.sizes())};
  if (shared_) {
    const at::Tensor shared = (*shared_)(normed, pass, renormalise);
    result.output = result.output.add(
        shared_gate_ ? shared.mul((*shared_gate_)(normed, pass).sigmoid()) : shared);
  }
  if (pass.mode != Mode::predict) {
    result.usage = usage_of(choice, config_->balancing, *pass.batch);
  }
  return result;
}

}  // namespace trainer::models
