#include "router.h"

#include <cmath>
#include <tuple>

#include <trainer/sdk/ops/backward.h>

namespace trainer::models {

Router::Router(const BlockModules& modules)
    : mixture_(&modules.config.mixture),
      projection_(modules.unsplit_input(Role::router, Part::router)) {
  if (mixture_->has_choice_bias) {
    const sdk::DecoderModule& module = modules.modules.at(Part::choice_bias);
    choice_bias_ = &modules.graph.add_parameter(modules.block, module.weight_name(), module.shape,
                                                Role::bias, sdk::constant(0));
    const double rate = modules.config.balancing.bias_rate;
    rate > 0 ? choice_bias_->step_by_sign(rate) : choice_bias_->freeze();
  }
}

RouterChoice Router::operator()(const at::Tensor& normed, const Pass& pass) const {
  // Sigmoids may all be 0.
  const auto as_shares = [](const at::Tensor& scores) {
    return scores.div(scores.sum(-1, /*keepdim=*/true).add(1e-20));
  };
  const at::Tensor logits = projection_(normed.to(at::kFloat), pass);
  const at::Tensor scores = mixture_->has_sigmoid_scores ? logits.sigmoid() : logits.softmax(-1);
  const at::Tensor chosen = choose(scores.detach());
  const at::Tensor best = scores.gather(-1, chosen);
  const at::Tensor gates =
      scaled(mixture_->normalizes ? as_shares(best) : best, mixture_->gate_scale);
  return {.logits = logits,
          .probabilities = mixture_->has_sigmoid_scores ? as_shares(scores) : scores,
          .chosen = chosen,
          .gates = sdk::needs_backward({}, {choice_bias_})
                       ? reporting_load(gates, chosen, *pass.batch)
                       : gates};
}

// The excess is a whole number, so that no order of the sums over micro-batches and workers can
// turn its sign. It is added in the backward pass, since the forward pass may run twice.
at::Tensor Router::reporting_load(const at::Tensor& gates, const at::Tensor& chosen,
                                  const Batch& batch) const {
  const at::Tensor is_target = batch.weights.gt(0).unsqueeze(2);
  const at::Tensor loads = is_target.new_zeros({chosen.size(0), chosen.size(1), mixture_->experts})
                               .scatter_(2, chosen, 1)
                               .logical_and_(is_target)
                               .flatten(0, 1)
                               .sum(0);
  at::Tensor same = gates.tensor_data();
  sdk::attach_backward(
      {gates}, {same},
      [bias = choice_bias_,
       excess = loads.mul(mixture_->experts).sub(loads.sum())](const Tensors& gradients) {
        bias->gradient().add_(excess);
        return gradients;
      });
  return same;
}

at::Tensor Router::choose(const at::Tensor& scores) const {
  at::Tensor merits = choice_bias_ != nullptr ? scores.add(choice_bias_->master()) : scores;
  if (mixture_->groups > 1) {
    const at::Tensor by_group = merits.unflatten(-1, {mixture_->groups, -1});
    const at::Tensor of_groups = std::get<0>(by_group.topk(2)).sum(-1);
    const at::Tensor winners = std::get<1>(of_groups.topk(mixture_->active_groups));
    const at::Tensor has_lost =
        of_groups.new_ones(of_groups.sizes(), at::kBool).scatter_(-1, winners, 0);
    merits = by_group.masked_fill(has_lost.unsqueeze(-1), -INFINITY).flatten(-2);
  }
  return std::get<1>(merits.topk(mixture_->active));
}

}  // namespace trainer::models
