#include "experts_branch.h"

#include <format>

#include <trainer/api/error.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/split.h>
#include <trainer/sdk/ops/experts.h>

#include "balance.h"

namespace trainer::models {
namespace {

std::vector<const Site*> declare_expert_inputs(const BlockModules& modules) {
  std::vector<const Site*> sites;
  for (const Part part : {Part::expert_gate, Part::expert_up}) {
    if (modules.modules.contains(part)) {
      sites.push_back(&modules.experts(Role::mlp_input, part));
    }
  }
  return sites;
}

std::vector<Parameter*> expert_weights(const std::vector<const Site*>& sites) {
  std::vector<Parameter*> weights;
  for (const Site* site : sites) {
    if (!site->is_plain()) {
      throw Refusal(
          std::format("a transform has added a hook to {}, and experts take none; leave "
                      "them out of that transform",
                      site->name()));
    }
    weights.push_back(&site->weight());
  }
  return weights;
}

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
    : config_(&modules.config),
      router_(modules.unsplit_input(Role::router, Part::router)),
      inputs_(declare_expert_inputs(modules)),
      output_(&modules.experts(Role::mlp_output, Part::expert_down)) {
  if (config_->mixture.has_shared_gate) {
    shared_gate_.emplace(modules.unsplit_input(Role::other, Part::shared_expert_gate));
  }
  if (config_->mixture.shared_width > 0) {
    shared_.emplace(modules);
  }
}

ExpertsBranch::Result ExpertsBranch::operator()(const at::Tensor& normed, const Pass& pass,
                                                const sdk::Remake& renormalise) const {
  // The router works in fp32, since rounding would make ties of close scores.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const sdk::Mixture& mixture = config_->mixture;
  const at::Tensor logits = router_(normed.to(at::kFloat), pass);
  const at::Tensor probabilities = logits.softmax(-1);
  const auto [best, chosen] = probabilities.topk(mixture.active);
  const at::Tensor gates = mixture.normalizes ? best.div(best.sum(-1, /*keepdim=*/true)) : best;

  Result result{run_routed(normed, gates, chosen, pass)};
  if (shared_) {
    const at::Tensor shared = (*shared_)(normed, pass, renormalise);
    result.output = result.output.add(
        shared_gate_ ? shared.mul((*shared_gate_)(normed, pass).sigmoid()) : shared);
  }
  if (pass.mode != Mode::predict) {
    result.usage = usage_of({logits, probabilities, chosen}, config_->balancing, *pass.batch);
  }
  return result;
}

at::Tensor ExpertsBranch::run_routed(const at::Tensor& normed, const at::Tensor& gates,
                                     const at::Tensor& chosen, const Pass& pass) const {
  Group& workers = *pass.tensor_workers;
  const int64_t experts = config_->mixture.experts;
  const auto routes =
      sdk::Routes::to(without_padding(chosen, experts, *pass.batch).flatten(0, 1), experts);
  const at::Tensor hidden =
      pass.ops->run(sdk::GroupedLinear{.input = sdk::enter_parts(normed, workers).flatten(0, 1),
                                       .weights = expert_weights(inputs_),
                                       .routes = routes,
                                       .gathers = true});
  const at::Tensor outputs = pass.ops->run(sdk::GroupedLinear{
      pass.ops->run(activation_of(*config_, hidden)), expert_weights({output_}), routes});
  const at::Tensor combined = pass.ops->run(
      sdk::CombineExperts{outputs, sdk::enter_parts(gates, workers).flatten(0, 1), routes});
  return sdk::sum_parts(combined, workers).view(normed.sizes());
}

}  // namespace trainer::models
