#include "routed_experts.h"

#include <algorithm>
#include <format>
#include <numeric>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>

#include <trainer/api/error.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/split.h>

#include "mlp_branch.h"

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

/// The sites' outputs, side by side, with those of their adapters. `op` has no weights yet.
at::Tensor project_rows(sdk::GroupedLinear op, const std::vector<const Site*>& sites,
                        const Pass& pass) {
  for (const Site* site : sites) {
    if (!site->can_fuse() ||
        std::ranges::count(site->products(), nullptr, &Site::Product::down) > 0) {
      throw Refusal(
          std::format("a transform has added a hook to {}, and experts take only adapters; leave "
                      "them out of that transform",
                      site->name()));
    }
    op.weights.push_back(&site->weight());
  }
  op.precision = sdk::only_int8(pass.matmul);
  at::Tensor outputs = pass.ops->run(op);
  op.precision = {};
  int64_t first = 0;
  for (const Site* site : sites) {
    const int64_t width = site->weight().part().extent[1];
    for (const Site::Product& adapter : site->products()) {
      op.weights = {adapter.down};
      const at::Tensor addend = pass.ops->run(sdk::GroupedLinear{
          scaled(pass.ops->run(op), adapter.scale), {adapter.weight}, op.routes});
      outputs = outputs.add(at::constant_pad_nd(addend, {first, outputs.size(1) - first - width}));
    }
    first += width;
  }
  return outputs;
}

/// [the rows of `shares`, all outputs]: the experts' biases, mixed by `shares` [rows, E]. Unlike
/// looking them up, a matmul sums their gradients in a fixed order.
at::Tensor mixed_biases(const std::vector<const Site*>& sites, const at::Tensor& shares) {
  Tensors biases;
  for (const Site* site : sites) {
    biases.push_back(site->bias()->value());
  }
  return shares.mm(at::cat(biases, 1).to(shares.scalar_type()));
}

at::Tensor clamped_swiglu(const at::Tensor& hidden, double limit) {
  constexpr double like_gelu = 1.702;
  const Tensors halves = hidden.chunk(2, -1);
  const at::Tensor gate = halves[0].clamp_max(limit);
  return gate.mul(gate.mul(like_gelu).sigmoid()).mul(halves[1].clamp(-limit, limit).add(1));
}

at::Tensor with_more_rows(const at::Tensor& rows, int64_t count) {
  return at::constant_pad_nd(rows, {0, 0, 0, count});
}

/// The sum of each row of `counts`, on the host.
std::vector<int64_t> totals_of(const at::Tensor& counts) {
  const at::Tensor totals = counts.sum(1).cpu();
  return {totals.const_data_ptr<int64_t>(), totals.const_data_ptr<int64_t>() + totals.numel()};
}

}  // namespace

RoutedExperts::RoutedExperts(const BlockModules& modules)
    : config_(&modules.config),
      inputs_(declare_expert_inputs(modules)),
      output_(&modules.experts(Role::mlp_output, Part::expert_down)) {}

at::Tensor RoutedExperts::operator()(const at::Tensor& tokens, const at::Tensor& chosen,
                                     const at::Tensor& gates, const Pass& pass) const {
  if (pass.expert_workers->size() == 1) {
    return run_here(tokens, chosen, gates, pass);
  }
  const auto routes = sdk::Routes::to(chosen, config_->mixture.experts);
  return pass.ops->run(
      sdk::CombineExperts{run_everywhere(routes.gather(tokens), routes.ends, pass), gates, routes});
}

at::Tensor RoutedExperts::run_everywhere(const at::Tensor& rows, const at::Tensor& ends,
                                         const Pass& pass) const {
  Group& workers = *pass.expert_workers;
  const int64_t mine = config_->mixture.experts / workers.size();
  const at::Tensor asked =
      ends.sub(at::constant_pad_nd(ends, {1, -1})).to(at::kLong).view({-1, mine});
  const std::vector<int64_t> one_each(workers.size(), 1);
  const at::Tensor arriving = sdk::exchange_rows(asked, one_each, one_each, workers);
  const std::vector<int64_t> there = totals_of(asked);
  const std::vector<int64_t> here = totals_of(arriving);
  const int64_t routed = std::reduce(there.begin(), there.end());
  const at::Tensor arrived = sdk::exchange_rows(rows.narrow(0, 0, routed), there, here, workers);

  // The rows arrive by worker, and then by expert. One more, for no expert, spares the ops empty
  // tensors.
  const int64_t count = arrived.size(0);
  const at::Tensor runs =
      at::searchsorted(arriving.flatten().cumsum(0), at::arange(count, asked.options()),
                       /*out_int32=*/false, /*right=*/true);
  const at::Tensor chosen = at::constant_pad_nd(runs.remainder(mine), {0, 1}, mine).unsqueeze(1);
  const at::Tensor outputs = run_here(with_more_rows(arrived, 1), chosen,
                                      chosen.new_ones({count + 1, 1}, at::kFloat), pass);
  const at::Tensor returned = sdk::exchange_rows(outputs.narrow(0, 0, count), here, there, workers);
  return with_more_rows(returned, rows.size(0) - routed);
}

at::Tensor RoutedExperts::run_here(const at::Tensor& tokens, const at::Tensor& chosen,
                                   const at::Tensor& gates, const Pass& pass) const {
  Group& workers = *pass.tensor_workers;
  const int64_t experts = output_->weight().part().extent[0];
  const double limit = config_->mixture.swiglu_limit;
  const bool has_biases = output_->bias() != nullptr;
  const auto routes = sdk::Routes::to(chosen, experts);
  const auto one_hot = [&](const at::Tensor& ids) {
    return ids.unsqueeze(-1).eq(at::arange(experts, ids.options()));
  };

  at::Tensor hidden =
      project_rows({.input = sdk::enter_parts(tokens, workers), .routes = routes, .gathers = true},
                   inputs_, pass);
  if (has_biases) {
    const at::Tensor expert_of_row = chosen.flatten().index_select(0, routes.order);
    hidden = hidden.add(mixed_biases(inputs_, one_hot(expert_of_row).to(pass.dtype)));
  }
  const at::Tensor active =
      limit > 0 ? clamped_swiglu(hidden, limit) : pass.ops->run(activation_of(*config_, hidden));
  const at::Tensor outputs = project_rows({.input = active, .routes = routes}, {output_}, pass);
  at::Tensor combined = sdk::sum_parts(
      pass.ops->run(sdk::CombineExperts{outputs, sdk::enter_parts(gates, workers), routes}),
      workers);
  // Every tensor-parallel worker has the whole of these, so they are added after the sum.
  if (has_biases) {
    const at::Tensor shares = gates.unsqueeze(2).mul(one_hot(chosen)).sum(1);
    combined = combined.add(mixed_biases({output_}, shares.to(pass.dtype)));
  }
  return combined;
}

}  // namespace trainer::models
