#include "router.h"

#include <cmath>
#include <tuple>

namespace trainer::models {

Router::Router(const BlockModules& modules)
    : mixture_(&modules.config.mixture),
      projection_(modules.unsplit_input(Role::router, Part::router)) {
  if (mixture_->has_choice_bias) {
    const sdk::DecoderModule& module = modules.modules.at(Part::choice_bias);
    choice_bias_ = &modules.graph.add_parameter(modules.block, module.weight_name(), module.shape,
                                                Role::bias, sdk::constant(0));
    choice_bias_->freeze();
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
  return {.logits = logits,
          .probabilities = mixture_->has_sigmoid_scores ? as_shares(scores) : scores,
          .chosen = chosen,
          .gates = scaled(mixture_->normalizes ? as_shares(best) : best, mixture_->gate_scale)};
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
