#include <trainer/sdk/layers/layers.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/op_table.h>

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

at::Tensor project_alone(const Site& site, const at::Tensor& input, const Pass& pass) {
  if (site.is_plain()) {
    return pass.ops->run(Linear{.input = input, .weight = &site.weight(), .bias = site.bias()});
  }
  const at::ScalarType dtype = input.scalar_type();
  const at::Tensor bias = site.bias() != nullptr ? site.bias()->value().to(dtype) : at::Tensor();
  return site.hooked_output(input, at::linear(input, site.hooked_weight(pass).to(dtype), bias),
                            pass);
}

at::Tensor look_up_alone(const Site& site, const at::Tensor& ids, const Pass& pass) {
  return site.hooked_output(ids, at::embedding(site.hooked_weight(pass), ids), pass);
}

bool trains_as_a_whole(const Parameter* handle) {
  return handle == nullptr || !handle->trainable() ||
         std::ranges::all_of(handle->members(), &Parameter::trainable);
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

LinearLayer::LinearLayer(ModelGraph& graph, Block& block, const Spec& spec) {
  std::vector<Parameter*> weights;
  std::vector<Parameter*> biases;
  for (const auto& [name, outputs] : spec.projections) {
    Parameter& weight = graph.add_parameter(block, name + ".weight", {outputs, spec.inputs},
                                            spec.role, spec.initializer);
    weights.push_back(&weight.split_along(spec.split_axis));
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
  return std::ranges::all_of(sites_, &Site::is_plain) && trains_as_a_whole(weight_) &&
         trains_as_a_whole(bias_);
}

at::Tensor LinearLayer::operator()(const at::Tensor& input, const Pass& pass,
                                   Remake remake_input) const {
  if (runs_fused()) {
    return pass.ops->run(Linear{input, weight_, bias_, std::move(remake_input)});
  }
  Tensors outputs;
  for (const Site* site : sites_) {
    outputs.push_back(project_alone(*site, input, pass));
  }
  return outputs.size() == 1 ? outputs[0] : at::cat(outputs, -1);
}

at::Tensor LinearLayer::cross_entropy(const at::Tensor& input, const Pass& pass) const {
  const LinearCrossEntropy op{.input = input,
                              .weight = weight_,
                              .targets = pass.batch->targets,
                              .target_weights = pass.batch->weights,
                              .loss_gradient = pass.loss_gradient,
                              .count_correct = pass.mode == Mode::evaluate};
  const auto sums =
      runs_fused() && bias_ == nullptr ? pass.ops->run(op) : op.from_logits((*this)(input, pass));
  if (op.count_correct) {
    pass.add_metric("accuracy", sums.correct);
  }
  return sums.loss;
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
  if (tokens_->is_plain() && (!has_positions || positions_->is_plain())) {
    return pass.ops->run(Embedding{batch.tokens, &tokens_->weight(), batch.positions,
                                   has_positions ? &positions_->weight() : nullptr});
  }
  const at::Tensor rows = look_up_alone(*tokens_, batch.tokens, pass);
  return has_positions ? rows.add(look_up_alone(*positions_, batch.positions, pass)) : rows;
}

NormLayer::NormLayer(ModelGraph& graph, Block& block, const std::string& name, const Spec& spec)
    : spec_(spec),
      weight_(&graph.add_parameter(block, name + ".weight", {spec.width}, Role::norm, constant(1))),
      bias_(spec.bias
                ? &graph.add_parameter(block, name + ".bias", {spec.width}, Role::bias, constant(0))
                : nullptr) {}

AddNorm::Result NormLayer::operator()(const at::Tensor& residual, const at::Tensor& branch,
                                      const DropoutMask& branch_dropout, const Pass& pass) const {
  return pass.ops->run(
      AddNorm{residual, branch, branch_dropout, spec_.kind, weight_, bias_, spec_.eps, pass.dtype});
}

}  // namespace trainer::sdk
