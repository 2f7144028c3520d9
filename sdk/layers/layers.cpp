#include <trainer/sdk/layers/layers.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/split.h>

namespace trainer::sdk {
namespace {

// Box and Muller's transform gives two normal values for 64 random bits.
std::pair<float, float> normal_pair(uint64_t bits) {
  const float above_zero = static_cast<float>((bits >> 32U) + 1) * 0x1p-32F;
  const float turns = static_cast<float>(bits & 0xffffffU) * 0x1p-24F;
  const float radius = std::sqrt(-2 * std::log(above_zero));
  const float angle = 2 * std::numbers::pi_v<float> * turns;
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

bool trains_as_a_whole(const Parameter* handle) {
  return handle == nullptr || !handle->trainable() ||
         std::ranges::all_of(handle->members(), &Parameter::trainable);
}

/// Calls `visit(product, its first output)` for sites whose outputs lie side by side.
template <class Visit>
void for_products(std::span<Site* const> sites, Visit visit) {
  int64_t first_output = 0;
  for (const Site* site : sites) {
    for (const Site::Product& product : site->products()) {
      // An addend may reach only some of the site's outputs.
      const int64_t skipped = product.weight->part().start[0] - site->weight().part().start[0];
      visit(product, first_output + skipped);
    }
    first_output += site->weight().part().extent[0];
  }
}

/// Takes the adapters whose shared matmul serves only these sites.
std::vector<Adapters> adapters_of(std::span<Site* const> sites) {
  std::vector<Adapters> all;
  for_products(sites, [&](const Site::Product& product, int64_t first_output) {
    if (product.down != nullptr && trains_as_a_whole(product.down)) {
      const auto found = std::ranges::find(all, product.down, &Adapters::down);
      (found != all.end() ? *found : all.emplace_back(product.down, product.scale))
          .ups.push_back({product.weight, first_output, product.first_row});
    }
  });
  std::erase_if(all, [](const Adapters& adapters) {
    return adapters.ups.size() < adapters.down->members().size();
  });
  return all;
}

std::vector<LowRank> addends_of(std::span<Site* const> sites, const at::Tensor& input,
                                const Pass& pass, const std::vector<Adapters>& except = {}) {
  std::vector<LowRank> addends;
  for_products(sites, [&](const Site::Product& product, int64_t first_output) {
    if (std::ranges::count(except, product.down, &Adapters::down) == 0) {
      addends.push_back(
          {product.features(input, pass).to(input.scalar_type()), product.weight, first_output});
    }
  });
  return addends;
}

at::Tensor run_with_products(Linear op, std::span<Site* const> sites, const Pass& pass) {
  if (pass.ops->supports<Linear>(Linear::adapters_feature)) {
    op.adapters = adapters_of(sites);
  }
  op.addends = addends_of(sites, op.input, pass, op.adapters);
  op.precision = pass.matmul;
  return pass.ops->run(op);
}

at::Tensor project_alone(Site* site, Parameter* bias, const at::Tensor& input, const Pass& pass) {
  if (site->can_fuse()) {
    return run_with_products({input, &site->weight(), bias}, {&site, 1}, pass);
  }
  // A hooked site stays in full precision, since emulating 8 bits would only slow it down.
  const at::ScalarType dtype = input.scalar_type();
  const at::Tensor addend = bias != nullptr ? bias->value().to(dtype) : at::Tensor();
  return site->hooked_output(input, at::linear(input, site->hooked_weight(pass).to(dtype), addend),
                             pass);
}

bool is_fp32(const Site& site) {
  return site.weight().master().scalar_type() == at::kFloat;
}

at::Tensor look_up_alone(const Site& site, const at::Tensor& ids, const Pass& pass) {
  if (!site.can_fuse()) {
    return site.hooked_output(ids, at::embedding(site.hooked_weight(pass), ids), pass);
  }
  const Embedding op{.tokens = ids, .table = &site.weight()};
  const auto is_supported = [&](std::string_view feature) {
    return pass.ops->supports<Embedding>(feature);
  };
  at::Tensor rows =
      std::ranges::all_of(op.features(), is_supported) ? pass.ops->run(op) : op.reference();
  for (const Site::Product& product : site.products()) {
    rows = rows.add(pass.ops->run(Linear{product.features(ids, pass), product.weight}));
  }
  return rows;
}

// Each worker looks up the tokens that it has rows for, and gives zeros for the others.
at::Tensor look_up_in_parts(const Site& site, const at::Tensor& ids, const Pass& pass) {
  const Slice& part = site.weight().part();
  const at::Tensor rows = ids.sub(part.start[0]);
  const at::Tensor nearest = rows.clamp(0, part.extent[0] - 1);
  return sum_parts(look_up_alone(site, nearest, pass).mul(nearest.eq(rows).unsqueeze(-1)),
                   *pass.tensor_workers);
}

}  // namespace

Initializer constant(float value) {
  return [value](uint64_t, int64_t, std::span<float> values) { std::ranges::fill(values, value); };
}

Initializer normal(double deviation) {
  return [scale = static_cast<float>(deviation)](uint64_t key, int64_t first,
                                                 std::span<float> values) {
    std::pair<float, float> pair;
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t element = static_cast<uint64_t>(first) + i;
      if (i == 0 || element % 2 == 0) {
        pair = normal_pair(random::derive(key, element / 2));
      }
      values[i] = scale * (element % 2 == 0 ? pair.first : pair.second);
    }
  };
}

DropoutMask token_dropout(std::string_view site, double probability, int64_t width,
                          const Pass& pass) {
  const DropoutMask mask = DropoutMask::at_site(site, probability, pass);
  const RowCut* cut = pass.batch->cut.get();
  return cut != nullptr && mask.active() ? mask.skipping(cut->first_tokens.mul(width)) : mask;
}

LinearLayer::LinearLayer(ModelGraph& graph, Block& block, const Spec& spec) {
  std::vector<Parameter*> weights;
  std::vector<Parameter*> biases;
  for (const auto& [name, outputs, initializer] : spec.projections) {
    Parameter& weight =
        graph.add_parameter(block, name + ".weight", {outputs, spec.inputs}, spec.role,
                            initializer ? initializer : spec.initializer);
    weight.scale_rate(spec.rate_scale);
    weights.push_back(spec.split_axis ? &weight.split_along(*spec.split_axis) : &weight);
    Parameter* bias = nullptr;
    if (spec.bias) {
      bias = &graph.add_parameter(block, name + ".bias", {outputs}, Role::bias, constant(0));
      if (spec.split_axis == 0) {
        bias->split_along(0);
      }
      biases.push_back(bias);
    }
    sites_.push_back(&graph.add_site(block, name, SiteKind::linear, weight, bias));
  }
  weight_ = &graph.fuse(weights);
  bias_ = spec.bias ? &graph.fuse(biases) : nullptr;
}

LinearLayer::LinearLayer(ModelGraph& graph, Block& block, std::string name, Parameter& tied_weight)
    : sites_{&graph.add_site(block, std::move(name), SiteKind::linear, tied_weight, nullptr)},
      weight_(&tied_weight) {}

bool LinearLayer::runs_fused() const {
  return std::ranges::all_of(sites_, &Site::can_fuse) && trains_as_a_whole(weight_) &&
         trains_as_a_whole(bias_);
}

bool LinearLayer::is_split(int64_t axis, const Pass& pass) const {
  return pass.tensor_workers->size() > 1 && sites_.front()->weight().split_axis() == axis;
}

at::Tensor LinearLayer::project(Linear op, const Pass& pass) const {
  if (runs_fused()) {
    return run_with_products(std::move(op), sites_, pass);
  }
  Tensors outputs;
  for (Site* site : sites_) {
    outputs.push_back(
        project_alone(site, op.bias != nullptr ? site->bias() : nullptr, op.input, pass));
  }
  return outputs.size() == 1 ? outputs[0] : at::cat(outputs, -1);
}

at::Tensor LinearLayer::operator()(const at::Tensor& input, const Pass& pass, Remake remake_input,
                                   std::optional<ActivationKind> next_activation) const {
  at::Tensor output = project_over_workers({.input = input,
                                            .weight = weight_,
                                            .bias = bias_,
                                            .remake_input = std::move(remake_input),
                                            .next_activation = next_activation},
                                           pass);
  if (pass.show) {
    for (int64_t first = 0; const Site* site : sites_) {
      const int64_t columns = site->weight().part().extent[0];
      pass.show({site->name(), output, columns, std::exchange(first, first + columns),
                 is_split(0, pass)});
    }
  }
  return output;
}

at::Tensor LinearLayer::project_over_workers(Linear op, const Pass& pass) const {
  Group& workers = *pass.tensor_workers;
  if (!is_split(1, pass)) {
    op.input = is_split(0, pass) ? enter_parts(op.input, workers) : op.input;
    return project(std::move(op), pass);
  }
  // Every worker has the whole bias, so it is added after the sum.
  op.bias = nullptr;
  op.next_activation.reset();
  at::Tensor sum = sum_parts(project(std::move(op), pass), workers);
  if (bias_ == nullptr) {
    return sum;
  }
  Tensors biases;
  for (const Site* site : sites_) {
    biases.push_back(site->bias()->value());
  }
  return sum.add(at::cat(biases).to(sum.scalar_type()));
}

at::Tensor LinearLayer::logits(const at::Tensor& input, const Pass& pass) const {
  // Only the fused head can keep the targets' gradients from coarsening all the others.
  Pass in_full = pass;
  in_full.matmul = {};
  at::Tensor mine =
      (*this)(pass.wants_only_last_logits ? input.slice(1, -1).contiguous() : input, in_full);
  if (!is_split(0, pass)) {
    return mine;
  }
  const int64_t before = weight_->part().start[0];
  const int64_t after = weight_->shape()[0] - before - mine.size(-1);
  return sum_parts(at::constant_pad_nd(mine, {before, after}), *pass.tensor_workers);
}

LinearCrossEntropy::Result LinearLayer::score(LinearCrossEntropy op, const Pass& pass,
                                              double temperature) const {
  const auto cooled = [temperature](const at::Tensor& values) {
    return temperature == 1 ? values : values.div(temperature);
  };
  op.weight = weight_;
  op.softcap /= temperature;
  if (!runs_fused() || bias_ != nullptr || is_split(1, pass)) {
    return op.from_logits(cooled(logits(op.input, pass)));
  }
  const at::Tensor input =
      is_split(0, pass) ? enter_parts(op.input, *pass.tensor_workers) : op.input;
  op.input = cooled(input);
  op.addends = addends_of(sites_, input, pass);
  for (LowRank& addend : op.addends) {
    addend.features = cooled(addend.features);
  }
  if (is_split(0, pass)) {
    return split_cross_entropy(op, *pass.ops, *pass.tensor_workers);
  }
  op.precision = only_int8(pass.matmul);
  return pass.ops->run(op);
}

EmbeddingLayer::EmbeddingLayer(ModelGraph& graph, Block& block, const Table& tokens,
                               const std::optional<Table>& positions, int64_t width,
                               const Initializer& initializer) {
  const auto declare = [&](const Table& table) {
    Parameter& weight = graph.add_parameter(block, table.name + ".weight", {table.rows, width},
                                            Role::embedding, initializer);
    return &graph.add_site(block, table.name, SiteKind::embedding, weight, nullptr);
  };
  tokens_ = declare(tokens);
  tokens_->weight().split_along(0);
  positions_ = positions ? declare(*positions) : nullptr;
}

at::Tensor EmbeddingLayer::operator()(const Pass& pass) const {
  const Batch& batch = *pass.batch;
  const bool has_positions = positions_ != nullptr;
  const bool is_split = pass.tensor_workers->size() > 1;
  const auto can_join = [](const Site* site) {
    return site == nullptr || (site->is_plain() && is_fp32(*site));
  };
  if (!is_split && can_join(tokens_) && can_join(positions_)) {
    return pass.ops->run(Embedding{batch.tokens, &tokens_->weight(), batch.positions,
                                   has_positions ? &positions_->weight() : nullptr});
  }
  const at::Tensor rows =
      (is_split ? look_up_in_parts : look_up_alone)(*tokens_, batch.tokens, pass);
  return has_positions ? rows.add(look_up_alone(*positions_, batch.positions, pass)) : rows;
}

}  // namespace trainer::sdk
