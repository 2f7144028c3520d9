#include "lora.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/embedding.h>

#include <trainer/api/error.h>
#include <trainer/api/random.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/layers/layers.h>

namespace trainer::transforms {
namespace {

constexpr const char* modules_key = "modules_to_save";
constexpr const char* tokens_key = "trainable_token_indices";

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

/// The linear layers but the head and the routers, by the last part of their names where that is
/// theirs alone.
Value::List hidden_layers(const ModelGraph& graph) {
  std::vector<std::string> hidden;
  std::vector<std::string> others;
  for (const Block* block : graph.blocks()) {
    for (const Site* site : block->sites) {
      const Role role = site->weight().role();
      const bool is_hidden = site->kind() == SiteKind::linear && role != Role::head &&
                             role != Role::embedding && role != Role::router;
      if (site->kind() != SiteKind::experts) {
        (is_hidden ? hidden : others).push_back(site->name());
      }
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
  options
      .declare("dropout", OptionType::real,
               "The dropout probability on the input of a linear layer's adapter")
      .by_default(0.0)
      .at_least(0)
      .below(1);
  options
      .declare("targets", OptionType::string,
               "The layers that get adapters: names such as q_proj, or globs")
      .by_default_from("the linear layers of attention and of the MLPs")
      .formerly(Value::List{"*"})
      .list()
      .on_resume(OnResume::fixed);
  options
      .declare("experts", OptionType::boolean,
               "Also adapt each routed expert's matrices, without dropout")
      .on_resume(OnResume::fixed);
  options
      .declare(modules_key, OptionType::string,
               "Layers to train in full, with no adapter, such as lm_head or *norm")
      .list()
      .on_resume(OnResume::fixed);
  options
      .declare(tokens_key, OptionType::integer,
               "The ids of additional tokens whose rows in the embedding and head matrices are "
               "trained; [] for none at all")
      .by_default_from("the tokens that are added, or that run.init_from never learned")
      .at_least(0)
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
    freeze_model(graph);
    recorded_tokens_ = sdk::value_at(setup.recorded, tokens_key);
  }
  for (const char* key : {modules_key, tokens_key}) {
    if (setup.namesakes.front() != this && options_->has(key)) {
      options_->refuse(key, "it applies to the whole model; move it to the first table of lora");
    }
  }
  options_->resolve("targets", hidden_layers(graph));
  std::vector<std::string> layers;
  std::vector<Factors> linear;
  for (Block* block : graph.blocks()) {
    for (Site* site : block->sites) {
      if (site->kind() == SiteKind::experts ||
          !owns(setup.namesakes, layers.emplace_back(site->name())) || site->weight().trainable()) {
        continue;
      }
      site->kind() == SiteKind::linear ? linear.push_back(declare_factors(graph, *block, *site))
                                       : adapt_embedding(graph, *block, *site);
      adapted_.push_back(site->name());
      elements_ += rank_ * (site->weight().shape()[0] + site->weight().shape()[1]);
    }
  }
  adapt_linear_layers(graph, linear);
  if (options_->value("experts") == Value(true)) {
    adapt_experts(graph);
  }
  filter().check(layers, "linear layer or embedding");
  if (adapted_.empty()) {
    filter().refuse_as_idle();
  }
  if (dropout_ > 0 && linear.empty()) {
    options_->refuse("dropout", "it has no effect on the adapter of an embedding; leave it out");
  }
  if (setup.namesakes.back() == this) {  // Only now is it known which tables have adapters.
    static_cast<Lora*>(setup.namesakes.front())->train_token_rows(setup);
  }
}

void Lora::freeze_model(const ModelGraph& graph) {
  std::multimap<std::string, const Parameter*> layers;
  for (const Parameter* parameter : graph.parameters()) {
    layers.emplace(parameter->name().substr(0, parameter->name().rfind('.')), parameter);
  }
  for (const Block* block : graph.blocks()) {
    for (const Site* site : block->sites) {
      layers.emplace(site->name(), &site->weight());  // A tied head has no weight of its name.
    }
  }
  std::set<const Parameter*> in_full;
  if (!options_->strings(modules_key).empty()) {
    const Filter chosen(*options_, modules_key);
    std::vector<std::string> names;
    for (const auto& [name, parameter] : layers) {
      if (chosen.matches(names.emplace_back(name))) {
        in_full.insert(parameter);
      }
    }
    chosen.check(names, "layer");
  }
  for (Parameter* parameter : graph.parameters()) {
    in_full.contains(parameter) ? trained_in_full_.push_back(parameter->name())
                                : parameter->freeze();
  }
}

void Lora::train_token_rows(const TransformSetup& setup) {
  std::vector<TokenTable> tables = token_tables(*setup.graph);
  // An adapter has numbers of its own for each token.
  std::erase_if(tables, [](const TokenTable& table) {
    return table.weight->trainable() || std::ranges::none_of(table.uses, [](const auto& use) {
             return use.second->products().empty();
           });
  });
  if (tables.empty()) {
    options_->warn_of_no_effect(tokens_key, "where the embeddings and the head train anyway");
    return;
  }
  settle_tokens(setup, tables);
  for (const TokenTable& table : tables) {
    if (std::vector<int64_t> ids = checked_tokens(table.weight->shape()[0]); !ids.empty()) {
      token_rows_.emplace_back(*setup.graph, table, std::move(ids));
    }
  }
}

// New tokens go to the end of the list, so that the trained offsets of the others keep their
// places.
void Lora::settle_tokens(const TransformSetup& setup, const std::vector<TokenTable>& tables) {
  const Value::List given =
      options_->has(tokens_key) ? options_->value(tokens_key).list() : Value::List();
  if (options_->has(tokens_key) && given.empty()) {
    return;
  }
  Value::List all = given;
  may_gain_tokens_ = setup.untrained_tokens != nullptr;
  if (may_gain_tokens_) {
    TokenTables frozen;
    for (const TokenTable& table : tables) {
      frozen.embedding = table.serves_as(SiteKind::embedding) ? table.weight : frozen.embedding;
      frozen.head = table.serves_as(SiteKind::linear) ? table.weight : frozen.head;
    }
    for (const int64_t token : setup.untrained_tokens(frozen)) {
      if (std::ranges::count(given, Value(token)) == 0) {
        all.emplace_back(token);
      }
    }
  } else if (recorded_tokens_.holds<Value::List>() &&
             std::ranges::mismatch(given, recorded_tokens_.list()).in1 == given.end()) {
    all = recorded_tokens_.list();
  }
  if (all != given) {
    options_->set(tokens_key, all, "with the tokens that run.init_from never learned");
  }
}

std::vector<int64_t> Lora::checked_tokens(int64_t vocab_size) const {
  std::vector<int64_t> ids;
  std::set<int64_t> sorted;
  for (const double number : options_->reals(tokens_key)) {
    if (number >= static_cast<double>(vocab_size)) {
      options_->refuse(tokens_key, std::format("the model has only {} tokens", vocab_size));
    }
    if (!sorted.insert(ids.emplace_back(static_cast<int64_t>(number))).second) {
      options_->refuse(tokens_key, std::format("it has {} twice", ids.back()));
    }
  }
  // TokenRows holds a matrix of this size.
  constexpr int64_t most_elements = int64_t{1} << 27U;
  if (!ids.empty() && (*sorted.rbegin() - *sorted.begin()) * std::ssize(ids) > most_elements) {
    throw Refusal(std::format(
        "{} tokens with ids this far apart are too many to train as single embedding rows; "
        "name the embeddings and the head in {}.{}",
        ids.size(), options_->section(), modules_key));
  }
  return ids;
}

std::vector<const Parameter*> Lora::enlarged_parameters() const {
  std::vector<const Parameter*> enlarged;
  for (const TokenRows& rows : token_rows_) {
    if (may_gain_tokens_) {
      enlarged.push_back(&rows.offsets());
    }
  }
  return enlarged;
}

void Lora::start(const TransformStep& /*step*/, bool /*restored*/) {
  std::ranges::for_each(token_rows_, &TokenRows::start);
}

Lora::Factors Lora::declare_factors(ModelGraph& graph, Block& block, Site& site) const {
  const Parameter& weight = site.weight();
  const int64_t inputs = weight.shape()[1];
  Parameter& down = graph.add_parameter(block, site.name() + sdk::lora_a_suffix, {rank_, inputs},
                                        weight.role(), uniform_within(1 / std::sqrt(inputs)));
  Parameter& up = graph.add_parameter(block, site.name() + sdk::lora_b_suffix,
                                      {weight.shape()[0], rank_}, weight.role(), sdk::constant(0));
  if (const auto axis = weight.split_axis()) {
    axis == 0 ? split_factors(up, 0, down) : split_factors(down, 1, up);
  }
  block.activation_bytes_per_token += (rank_ + (dropout_ > 0 ? inputs : 0)) * sizeof(float);
  return {&site, &down, &up};
}

// Layers whose weights are fused have one input, so their adapters' first factors are fused too.
// With dropout each adapter has a mask, and so an input, of its own.
void Lora::adapt_linear_layers(ModelGraph& graph, const std::vector<Factors>& all) const {
  const auto share_input = [&](const Factors& one, const Factors& other) {
    const Parameter& handle = graph.handle_of(one.site->weight());
    return !handle.members().empty() && &handle == &graph.handle_of(other.site->weight());
  };
  for (auto first = all.begin(); first != all.end();) {
    const auto end = std::find_if_not(
        first + 1, all.end(), [&](const Factors& next) { return share_input(*first, next); });
    std::vector<Parameter*> downs;
    std::transform(first, end, std::back_inserter(downs), std::mem_fn(&Factors::down));
    Parameter* const shared = dropout_ == 0 ? &graph.fuse(downs) : nullptr;
    for (int64_t row = 0; first != end; ++first, row += rank_) {
      const auto features = [this, factors = *first](const at::Tensor& input, const Pass& pass) {
        const at::Tensor kept = drop_input(*factors.site, dropout_, input, pass);
        return pass.ops->run(sdk::Linear{kept, factors.down}).mul(scale_);
      };
      first->site->add_product({features, first->up, shared, row, scale_},
                               /*is_deterministic=*/dropout_ == 0);
    }
  }
}

void Lora::adapt_experts(ModelGraph& graph) {
  const size_t before = adapted_.size();
  for (Block* block : graph.blocks()) {
    for (Site* site : block->sites) {
      const Parameter& weight = site->weight();
      if (site->kind() != SiteKind::experts || weight.trainable() || !site->is_plain()) {
        continue;
      }
      const int64_t experts = weight.shape()[0];
      const int64_t outputs = weight.shape()[1];
      const int64_t inputs = weight.shape()[2];
      Parameter& down =
          graph
              .add_parameter(*block, site->name() + sdk::lora_a_suffix, {experts, rank_, inputs},
                             weight.role(), uniform_within(1 / std::sqrt(inputs)))
              .split_by_experts();
      Parameter& up = graph
                          .add_parameter(*block, site->name() + sdk::lora_b_suffix,
                                         {experts, outputs, rank_}, weight.role(), sdk::constant(0))
                          .split_by_experts();
      if (const auto axis = weight.split_axis()) {
        axis == 1 ? split_factors(up, 1, down) : split_factors(down, 2, up);
      }
      site->add_product({.weight = &up, .down = &down, .scale = scale_}, /*is_deterministic=*/true);
      adapted_.push_back(site->name());
      elements_ += experts * rank_ * (outputs + inputs);
    }
  }
  if (adapted_.size() == before) {
    options_->refuse("experts",
                     "the model has no routed experts that are frozen and lack an adapter");
  }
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
  site.add_product({features, &up}, /*is_deterministic=*/true);
}

std::string Lora::summary() const {
  std::string line = std::format("rank {} and alpha {}, {} parameters in all, on {}", rank_,
                                 options_->real("alpha"), elements_, list_briefly(adapted_));
  if (!trained_in_full_.empty()) {
    line += "; trained in full: " + list_briefly(trained_in_full_);
  }
  if (!token_rows_.empty()) {
    std::vector<std::string> ids;
    for (const Value& token : options_->value(tokens_key).list()) {
      ids.push_back(token.to_toml());
    }
    line += "; also trained: the embedding rows of the token ids " + list_briefly(ids);
  }
  return line;
}

}  // namespace trainer::transforms
