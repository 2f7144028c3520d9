#include "delta_branch.h"

#include <cmath>
#include <span>

#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/sequences.h>

namespace trainer::models {
namespace {

/// Draws `shape(u)`, with u uniform between 0 and 1.
Initializer drawn_as(double (*shape)(double)) {
  return [shape](uint64_t key, int64_t first, std::span<float> values) {
    for (float& value : values) {
      value = static_cast<float>(shape(random::unit_interval(random::derive(key, first++))));
    }
  };
}

// As in Mamba 2, a head begins with a rate from 1 to 16 and a step from 0.001 to 0.1. Their product
// is the share of its state that it forgets with each token.
double initial_log_rate(double unit) {
  return std::log(1 + (15 * unit));
}

double initial_step_bias(double unit) {
  return std::log(std::expm1(0.001 * std::pow(100, unit)));
}

Parameter* declare_convolution(const BlockModules& modules, Part part) {
  const auto taps = static_cast<double>(modules.config.delta.convolution_width);
  return modules.of_heads(part, Role::other, sdk::normal(1 / std::sqrt(3 * taps)));
}

/// The KV cache's next entry, which is zeros at the start of a text.
at::Tensor next_state(KeyValueCache& cache, const at::Tensor& like, at::IntArrayRef sizes) {
  at::Tensor& entry = cache.take_entry();
  if (cache.tokens == 0) {
    entry = like.new_zeros(sizes);
  }
  return entry;
}

/// Puts the inputs that the KV cache has kept before the new ones, and keeps the latest.
at::Tensor convolve_with_cache(sdk::CausalConvolution op, const Pass& pass) {
  const int64_t earlier = op.weight.size(1) - 1;
  const at::Tensor history =
      next_state(*pass.cache, op.input, {op.input.size(0), earlier, op.input.size(2)});
  op.input = at::cat({history, op.input}, 1);
  history.copy_(op.input.slice(1, op.input.size(1) - earlier));
  return pass.ops->run(op).slice(1, earlier).contiguous();
}

}  // namespace

DeltaBranch::DeltaBranch(const BlockModules& modules)
    : config_(&modules.config),
      qkv_(modules.input(Role::attention, {Part::delta_query, Part::delta_key, Part::delta_value})),
      output_gate_(modules.input(Role::attention, {Part::delta_gate})),
      gates_(modules.input(Role::attention, {Part::delta_beta, Part::delta_step})),
      convolutions_{declare_convolution(modules, Part::delta_query_convolution),
                    declare_convolution(modules, Part::delta_key_convolution),
                    declare_convolution(modules, Part::delta_value_convolution)},
      log_rate_(modules.of_heads(Part::delta_log_rate, Role::bias, drawn_as(initial_log_rate))),
      step_bias_(modules.of_heads(Part::delta_step_bias, Role::bias, drawn_as(initial_step_bias))),
      norm_(modules.norm(Part::delta_norm)),
      output_(modules.output(Role::attention, Part::delta_output)) {}

at::Tensor DeltaBranch::operator()(const at::Tensor& input, const Pass& pass,
                                   const sdk::Remake& remake_input) const {
  const at::Tensor qkv = qkv_(input, pass, remake_input);
  const at::Tensor gates = gates_(input, pass, remake_input);
  // Under context parallelism each worker runs the recurrence over the whole sequences. It is a
  // small share of the layer, and a worker would otherwise wait for the state of the one before.
  const RowCut* cut = pass.batch->cut.get();
  const at::Tensor mixed = [&] {
    if (cut == nullptr) {
      return recur(qkv, gates, pass.batch->segments, pass);
    }
    const at::Tensor all_qkv = sdk::whole_sequences(qkv, *cut);
    const at::Tensor all_gates = sdk::whole_sequences(gates, *cut);
    return sdk::own_rows(recur(all_qkv, all_gates, cut->segments, pass), *cut);
  }();
  const at::Tensor gate = pass.ops->run(
      sdk::Activation{output_gate_(input, pass, remake_input), sdk::ActivationKind::silu});
  return output_(norm_.per_head(mixed, pass).mul(gate), pass);
}

at::Tensor DeltaBranch::recur(const at::Tensor& qkv, const at::Tensor& gates,
                              const at::Tensor& segments, const Pass& pass) const {
  const sdk::CausalConvolution convolution{
      qkv,
      at::cat({convolutions_[0]->value(), convolutions_[1]->value(), convolutions_[2]->value()})
          .squeeze(1),
      segments};
  const sdk::DeltaSizes& sizes = config_->delta;
  const int parts = pass.tensor_workers->size();
  const auto logits = gates.to(at::kFloat).chunk(2, 2);
  sdk::DeltaRule rule{
      .qkv = pass.cache != nullptr ? convolve_with_cache(convolution, pass)
                                   : pass.ops->run(convolution),
      .log_decays =
          at::softplus(logits[1].add(step_bias_->value())).mul(log_rate_->value().exp().neg()),
      .betas = logits[0].sigmoid(),
      .heads = {sizes.key_heads / parts, sizes.value_heads / parts, sizes.key_dim, sizes.value_dim},
      .segments = segments};
  if (pass.cache != nullptr) {
    rule.state = next_state(*pass.cache, rule.betas,
                            {qkv.size(0), rule.heads.value_heads, sizes.key_dim, sizes.value_dim});
  }
  return pass.ops->run(rule);
}

}  // namespace trainer::models
