#include "modules.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace trainer::models {
namespace {

double output_ratio(const DecoderConfig& config, Role role) {
  return role == Role::mlp_output ? config.mlp_ratio : config.width_ratio;
}

// Scaled down so that the stream's variance does not grow with depth.
Initializer output_initializer(const DecoderConfig& config, Role role, int64_t inputs) {
  const double ratio = output_ratio(config, role);
  const std::optional<double>& own =
      role == Role::mlp_output ? config.mlp_output_std : config.output_std;
  return sdk::normal(
      own ? *own / std::sqrt(ratio)
          : config.initial_std(inputs, 2 * static_cast<double>(config.layers) * ratio));
}

Initializer input_initializer(const DecoderConfig& config, int64_t inputs) {
  return sdk::normal(config.initial_std(inputs, config.width_ratio));
}

}  // namespace

std::optional<sdk::NormLayer> BlockModules::norm_if_present(Part part) const {
  return modules.contains(part) ? std::optional(norm(part)) : std::nullopt;
}

sdk::NormLayer BlockModules::norm(Part part) const {
  const sdk::DecoderModule& module = modules.at(part);
  // A gated delta layer's norm is the same in every architecture.
  const bool is_delta = part == Part::delta_norm;
  // A latent vector's has the same eps in every model of `transformers`.
  const bool is_latent = part == Part::query_latent_norm || part == Part::key_value_latent_norm;
  const bool is_rms = is_delta || config.arch.norm == sdk::Architecture::Norm::rms;
  const bool is_qk = part == Part::query_norm || part == Part::key_norm;
  const bool is_across_heads = is_qk && config.qk_norm == sdk::QkNorm::all_heads;
  return sdk::NormLayer(
      graph, block, module.name,
      {.kind = is_rms ? sdk::NormKind::rms : sdk::NormKind::layer,
       .width = module.shape[0],
       .bias = module.has_bias,
       .eps = is_latent ? 1e-6 : config.norm_eps,
       .is_per_head = is_delta || (is_qk && !is_across_heads),
       .keeps_sum = config.recompute == Recompute::cheap &&
                    (part == Part::norm_before_attention || part == Part::norm_before_mlp),
       .weight_offset = config.norm_plus_one && !is_delta ? 1.0 : 0.0,
       .is_across_heads = is_across_heads});
}

sdk::LinearLayer BlockModules::input(Role role, std::initializer_list<Part> parts) const {
  const double ratio = role == Role::head ? 1 : config.width_ratio;
  sdk::LinearLayer::Spec spec{.role = role, .split_axis = 0, .rate_scale = 1 / ratio};
  for (const auto& [part, module] : modules) {
    if (std::ranges::count(parts, part) > 0) {
      const double gain = part == Part::query ? config.query_gain : 1;
      spec.projections.push_back({module.name, module.shape[0],
                                  sdk::normal(gain * config.initial_std(module.shape[1], ratio))});
      spec.inputs = module.shape[1];
      spec.bias = module.has_bias;
    }
  }
  return {graph, block, spec};
}

sdk::LinearLayer BlockModules::output(Role role, Part part) const {
  const sdk::DecoderModule& module = modules.at(part);
  const int64_t inputs = module.shape[1];
  return {graph,
          block,
          {.projections = {{module.name, module.shape[0]}},
           .inputs = inputs,
           .role = role,
           .bias = module.has_bias,
           .initializer = output_initializer(config, role, inputs),
           .split_axis = 1,
           .rate_scale = 1 / output_ratio(config, role)}};
}

sdk::LinearLayer BlockModules::unsplit_input(Role role, Part part) const {
  const sdk::DecoderModule& module = modules.at(part);
  return {graph,
          block,
          {.projections = {{module.name, module.shape[0]}},
           .inputs = config.width,
           .role = role,
           .bias = module.has_bias,
           .initializer = input_initializer(config, config.width),
           .rate_scale = 1 / config.width_ratio}};
}

Site& BlockModules::experts(Role role, Part part) const {
  const sdk::DecoderModule& module = modules.at(part);
  const bool is_output = role == Role::mlp_output;
  // MaxText's fan-in of a stack of experts is their number times their outputs.
  const int64_t fan_in = module.shape[0] * module.shape[1];
  Parameter& weight = graph.add_parameter(
      block, module.weight_name(), module.shape, role,
      is_output ? output_initializer(config, role, fan_in) : input_initializer(config, fan_in));
  weight.split_by_experts()
      .split_along(is_output ? 2 : 1)
      .scale_rate(1 / output_ratio(config, role));
  Parameter* bias = nullptr;
  if (module.has_bias) {
    bias = &graph.add_parameter(block, module.name + ".bias", {module.shape[0], module.shape[1]},
                                Role::bias, sdk::constant(0));
    bias->split_by_experts();
    if (!is_output) {
      bias->split_along(1);
    }
  }
  return graph.add_site(block, module.name, SiteKind::experts, weight, bias);
}

Parameter* BlockModules::of_heads(Part part, Role role, Initializer initializer) const {
  const sdk::DecoderModule& module = modules.at(part);
  return &graph
              .add_parameter(block, module.weight_name(), module.shape, role,
                             std::move(initializer))
              .split_along(0);
}

}  // namespace trainer::models
