#include "latent_projection.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <trainer/sdk/layers/split.h>

namespace trainer::models {
namespace {

at::Tensor normalised(const sdk::NormLayer& norm, const at::Tensor& latent, const Pass& pass) {
  return norm(latent.to(at::kFloat).contiguous(), {}, {}, pass).normed;
}

}  // namespace

LatentProjection::LatentProjection(const BlockModules& modules)
    : config_(&modules.config),
      query_down_(config_->latent.query_rank > 0
                      ? std::optional(modules.unsplit_input(Role::attention, Part::query_down))
                      : std::nullopt),
      query_norm_(modules.norm_if_present(Part::query_latent_norm)),
      key_value_down_(modules.unsplit_input(Role::attention, Part::key_value_down)),
      key_value_norm_(modules.norm(Part::key_value_latent_norm)),
      key_value_up_(modules.input(Role::attention, {Part::key_value_up})),
      query_(modules.input(Role::attention, {Part::query})) {}

at::Tensor LatentProjection::operator()(const at::Tensor& input, const Pass& pass,
                                        const sdk::Remake& remake_input) const {
  const int64_t head_dim = config_->head_dim;
  const int64_t rope_dim = config_->rope_dim;
  const int64_t value_dim = config_->latent.value_dim;
  const int64_t still_dim = head_dim - rope_dim;
  const at::Tensor projected =
      query_down_ && query_norm_
          ? query_(normalised(*query_norm_, (*query_down_)(input, pass, remake_input), pass), pass)
          : query_(input, pass, remake_input);
  const Tensors queries =
      projected.unflatten(2, {-1, head_dim}).split_with_sizes({still_dim, rope_dim}, 3);

  const Tensors latent = key_value_down_(input, pass, remake_input)
                             .split_with_sizes({config_->latent.key_value_rank, rope_dim}, 2);
  const Tensors keys_values = key_value_up_(normalised(key_value_norm_, latent[0], pass), pass)
                                  .unflatten(2, {-1, still_dim + value_dim})
                                  .split_with_sizes({still_dim, value_dim}, 3);
  const at::Tensor rotating_keys = in_halves(sdk::enter_parts(latent[1], *pass.tensor_workers))
                                       .unsqueeze(2)
                                       .expand(queries[1].sizes());
  return at::cat({at::cat({in_halves(queries[1]), queries[0]}, 3),
                  at::cat({rotating_keys, keys_values[0]}, 3),
                  at::constant_pad_nd(keys_values[1], {0, head_dim - value_dim})},
                 2)
      .flatten(2);
}

at::Tensor LatentProjection::in_halves(const at::Tensor& rotating) const {
  return config_->latent.interleaves_pairs
             ? rotating.unflatten(-1, {-1, 2}).transpose(-1, -2).flatten(-2)
             : rotating;
}

}  // namespace trainer::models
