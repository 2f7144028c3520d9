#include "attention_branch.h"

#include <ATen/ops/cat.h>

#include <trainer/api/tensor/group.h>

#include "latent_projection.h"

namespace trainer::models {
namespace {

Branch declare_qkv(const BlockModules& modules) {
  if (modules.config.latent.key_value_rank > 0) {
    return LatentProjection(modules);
  }
  return modules.input(Role::attention, {Part::query, Part::key, Part::value});
}

}  // namespace

AttentionBranch::AttentionBranch(const BlockModules& modules, RotaryTable* rotary, int64_t window)
    : config_(&modules.config),
      rotary_(rotary),
      window_(window),
      grows_queries_(config_->rope_scaling && config_->rope_scaling->query_beta > 0 &&
                     config_->rope_scaling->original_max_positions <
                         modules.graph.sequence_length()),
      name_(modules.block.name + ".self_attn"),
      qkv_(declare_qkv(modules)),
      query_norm_(modules.norm_if_present(Part::query_norm)),
      key_norm_(modules.norm_if_present(Part::key_norm)),
      sinks_(config_->attention_sinks ? modules.of_heads(Part::sinks, Role::bias, sdk::constant(0))
                                      : nullptr),
      output_(modules.output(Role::attention, Part::attention_output)) {}

at::Tensor AttentionBranch::operator()(const at::Tensor& input, const Pass& pass,
                                       const sdk::Remake& remake_input) const {
  const int64_t query_width = config_->heads * config_->head_dim / pass.tensor_workers->size();
  at::Tensor qkv = qkv_(input, pass, remake_input);
  at::Tensor gates;
  if (config_->attention_gate) {
    // Each head's queries are followed by its gates.
    const auto parts = qkv.split_with_sizes({2 * query_width, qkv.size(2) - (2 * query_width)}, 2);
    const auto halves = parts[0].unflatten(2, {-1, 2, config_->head_dim}).unbind(3);
    qkv = at::cat({halves[0].flatten(2), parts[1]}, 2);
    gates = halves[1].sigmoid().flatten(2);
  }
  at::Tensor heads =
      attend(grows_queries_ ? with_grown_queries(qkv, query_width, pass) : qkv, pass);
  if (gates.defined()) {
    heads = heads.mul(gates);
  }
  if (const int64_t value_dim = config_->latent.value_dim; value_dim > 0) {
    heads =
        heads.unflatten(2, {-1, config_->head_dim}).narrow(3, 0, value_dim).flatten(2).contiguous();
  }
  if (pass.show) {
    pass.show({.name = name_ + ".heads", .tensor = heads, .is_part = true});
  }
  return output_(heads, pass);
}

at::Tensor AttentionBranch::attend(const at::Tensor& qkv, const Pass& pass) const {
  const int parts = pass.tensor_workers->size();
  sdk::Attention op{.qkv = qkv,
                    .heads = config_->heads / parts,
                    .kv_heads = config_->kv_heads / parts,
                    .head_dim = config_->head_dim,
                    .dropout = sdk::DropoutMask::at_site(name_, config_->dropout, pass),
                    .scale = config_->multipliers.scores,
                    .may_overwrite_qkv = true,
                    .window = window_,
                    .softcap = config_->score_softcap};
  if (rotary_ != nullptr) {
    op.rotary = rotary_->for_pass(pass);
  }
  if (sinks_ != nullptr) {
    op.sinks = sinks_->value();
  }
  const auto run = [&](const Pass& its_pass) {
    return query_norm_ && key_norm_ ? sdk::attend(op, *query_norm_, *key_norm_, its_pass)
                                    : sdk::attend(op, its_pass);
  };
  if (rotary_ == nullptr || !rotary_->longest_short_document()) {
    return run(pass);
  }
  const Batch batch = rotary_->with_rows(*pass.batch);
  Pass with_rows = pass;
  with_rows.batch = &batch;
  return run(with_rows);
}

at::Tensor AttentionBranch::with_grown_queries(const at::Tensor& qkv, int64_t query_width,
                                               const Pass& pass) const {
  const sdk::RopeScaling scaling = config_->rope_scaling.value_or(sdk::RopeScaling());
  const at::Tensor lengths = pass.batch->positions.div(scaling.original_max_positions, "floor");
  const at::Tensor factors = lengths.to(at::kFloat).log1p().mul(scaling.query_beta).add(1);
  const auto parts = qkv.split_with_sizes({query_width, qkv.size(2) - query_width}, 2);
  return at::cat({parts[0].mul(factors.unsqueeze(2)).to(qkv.scalar_type()), parts[1]}, 2);
}

}  // namespace trainer::models
