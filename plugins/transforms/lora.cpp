#include "lora.h"

#include <algorithm>
#include <cmath>
#include <format>

#include <ATen/ops/arange.h>
#include <ATen/ops/embedding.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/layers/layers.h>

namespace trainer::transforms {
namespace {

Initializer uniform_within(double bound) {
  return [bound](uint64_t key, int64_t first, std::span<float> values) {
    for (float& value : values) {
      const double unit = random::unit_interval(random::derive(key, first++));
      value = static_cast<float>(bound * ((2 * unit) - 1));
    }
  };
}

/// Where a site's weight is split, one factor is split with it, and every part uses the other.
void split_factors(Parameter& split, int64_t axis, Parameter& shared) {
  split.split_along(axis);
  shared.share_among_parts();
}

/// A worker that has only some columns of the input draws the same mask for them.
at::Tensor drop_input(const Site& site, double probability, const at::Tensor& input,
                      const Pass& pass) {
  const int64_t width = site.weight().shape()[1];
  sdk::DropoutMask mask = sdk::token_dropout(site.name() + ".lora", probability, width, pass);
  if (!mask.active()) {
    return input;
  }
  if (input.size(-1) == width) {
    return pass.ops->run(sdk::Dropout{input, mask});
  }
  const int64_t tokens = input.size(1);
  const at::Tensor starts =
      at::arange(tokens, mask.row_keys.options()).mul(width).add(site.weight().part().start[1]);
  mask.row_keys = mask.row_keys.unsqueeze(1).repeat({1, tokens}).flatten();
  return pass.ops
      ->run(sdk::Dropout{input.flatten(0, 1), mask.skipping(starts.repeat({input.size(0)}))})
      .view(input.sizes());
}

/// The linear layers but the head, by the last part of their names where that is theirs alone.
Value::List hidden_layers(const ModelGraph& graph) {
  std::vector<std::string> hidden;
  std::vector<std::string> others;
  for (const Block* block : graph.blocks()) {
    for (const Site* site : block->sites) {
      const Role role = site->weight().role();
      const bool is_hidden =
          site->kind() == SiteKind::linear && role != Role::head && role != Role::embedding;
      (is_hidden ? hidden : others).push_back(site->name());
    }
  }
  Value::List targets;
  for (const std::string& name : hidden) {
    const std::string last = name.substr(name.rfind('.') + 1);
    const bool is_shared = std::ranges::any_of(
        others, [&](const std::string& other) { return sdk::matches_parts(last, other); });
    if (const Value target = is_shared ? name : last; std::ranges::count(targets, target) == 0) {
      targets.push_back(target);
    }
  }
  return targets;
}

}  // namespace

void Lora::declare_options(Options& options) {
  options.declare("rank", OptionType::integer, "The rank of each adapter")
      .by_default(8)
      .at_least(1)
      .at_most(1 << 16)
      .on_resume(OnResume::fixed);
  options.declare("alpha", OptionType::real, "An adapter's output is multiplied by alpha / rank")
      .by_default_from("twice the rank")
      .above(0)
      .on_resume(OnResume::guarded);
  options.declare("dropout", OptionType::real, "Of the input of a linear layer's adapter")
      .by_default(0.0)
      .at_least(0)
      .below(1);
  options.declare("targets", OptionType::string, "Names of layers, such as q_proj, or globs")
      .by_default_from("the linear layers of attention and of the MLPs")
      .formerly(Value::List{"*"})
      .list()
      .on_resume(OnResume::fixed);
}

Lora::Lora(Options& options)
    : Filtered(options, "targets"),
      options_(&options),
      rank_(options.integer("rank")),
      scale_(options.resolve("alpha", 2 * rank_).real() / static_cast<double>(rank_)),
      dropout_(options.real("dropout")) {}

void Lora::declare(const TransformSetup& setup) {
  ModelGraph& graph = *setup.graph;
  if (setup.namesakes.front() == this) {
    std::ranges::for_each(graph.parameters(), &Parameter::freeze);
  }
  options_->resolve("targets", hidden_layers(graph));
  std::vector<std::string> layers;
  bool has_linear = false;
  for (Block* block : graph.blocks()) {
    for (Site* site : block->sites) {
      if (!owns(setup.namesakes, layers.emplace_back(site->name()))) {
        continue;
      }
      const bool is_linear = site->kind() == SiteKind::linear;
      is_linear ? adapt_linear(graph, *block, *site) : adapt_embedding(graph, *block, *site);
      has_linear = has_linear || is_linear;
      adapted_.push_back(site->name());
      elements_ += rank_ * (site->weight().shape()[0] + site->weight().shape()[1]);
    }
  }
  filter().check(layers, "linear layer or embedding");
  if (adapted_.empty()) {
    filter().refuse_as_idle();
  }
  if (dropout_ > 0 && !has_linear) {
    options_->refuse("dropout", "it has no effect on the adapter of an embedding; leave it out");
  }
}

void Lora::adapt_linear(ModelGraph& graph, Block& block, Site& site) const {
  const Parameter& weight = site.weight();
  const int64_t inputs = weight.shape()[1];
  Parameter& down = graph.add_parameter(block, site.name() + sdk::lora_a_suffix, {rank_, inputs},
                                        weight.role(), uniform_within(1 / std::sqrt(inputs)));
  Parameter& up = graph.add_parameter(block, site.name() + sdk::lora_b_suffix,
                                      {weight.shape()[0], rank_}, weight.role(), sdk::constant(0));
  if (const auto axis = weight.split_axis()) {
    axis == 0 ? split_factors(up, 0, down) : split_factors(down, 1, up);
  }
  const auto features = [this, &site, &down](const at::Tensor& input, const Pass& pass) {
    return pass.ops->run(sdk::Linear{drop_input(site, dropout_, input, pass), &down}).mul(scale_);
  };
  site.add_product({features, &up});
  block.activation_bytes_per_token += (rank_ + (dropout_ > 0 ? inputs : 0)) * sizeof(float);
}

void Lora::adapt_embedding(ModelGraph& graph, Block& block, Site& site) const {
  const Parameter& table = site.weight();
  Parameter& down = graph.add_parameter(block, site.name() + sdk::lora_a_suffix,
                                        {rank_, table.shape()[0]}, table.role(), sdk::constant(0));
  Parameter& up = graph.add_parameter(block, site.name() + sdk::lora_b_suffix,
                                      {table.shape()[1], rank_}, table.role(), sdk::normal(1));
  if (table.split_axis() == 0) {
    split_factors(down, 1, up);
  }
  const auto features = [this, &down](const at::Tensor& ids, const Pass& /*pass*/) {
    return at::embedding(down.value().t().contiguous(), ids).mul(scale_);
  };
  site.add_product({features, &up});
}

std::string Lora::summary() const {
  return std::format("rank {} and alpha {}, {} parameters in all, on {}", rank_,
                     options_->real("alpha"), elements_, list_briefly(adapted_));
}

}  // namespace trainer::transforms
