#include "loop/step_totals.h"

#include <algorithm>
#include <format>

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <trainer/api/log.h>

namespace trainer {

StepTotals::StepTotals(Network& network, Mesh& mesh, c10::Device device) : mesh_(&mesh) {
  const int64_t here = std::ssize(network.trainable_parameters());
  std::vector<int64_t> places;
  std::vector<double> factors;
  int64_t next = 0;
  for (const Parameter* parameter : network.graph().parameters()) {
    if (parameter->trainable()) {
      parameters_.push_back(parameter);
      places.push_back(parameter->is_here() ? next++ : here);
      factors.push_back(network.layout().of(*parameter).is_representative ? 1 : 0);
    }
  }
  places_ = at::tensor(places, at::kLong).to(device);
  factors_ = at::tensor(factors, at::kDouble).to(device);
}

// Asking the other workers in every step would cost more than the step's collective.
void StepTotals::settle_names(const MetricSums& metrics) {
  MetricLengths mine;
  for (const auto& [name, sum] : metrics) {
    mine[name] = sum.numel();
  }
  if (metric_names_.empty() || mesh_->devices().size() == 1) {
    lengths_ = unite_metrics(mesh_->world(), "metrics", mine);
    metric_names_ = {"loss"};
    for (const auto& [name, length] : lengths_) {
      if (name != "loss") {
        metric_names_.push_back(name);
      }
    }
    lengths_["loss"] = 1;
  }
  for (const auto& [name, length] : mine) {
    if (!lengths_.contains(name) && !std::exchange(has_warned_, true)) {
      log::warning(std::format(
          "the metric {} is left out: many workers report only those of their first step", name));
    }
  }
}

at::Tensor StepTotals::with_largest_of_each_metric(const at::Tensor& totals) const {
  if (std::ranges::all_of(lengths_, [](const auto& entry) { return entry.second == 1; })) {
    return totals;
  }
  Tensors parts;
  int64_t first = 0;
  for (const std::string& name : metric_names_) {
    parts.push_back(totals.narrow(0, first, lengths_.at(name)).amax(0, /*keepdim=*/true));
    first += lengths_.at(name);
  }
  parts.push_back(totals.slice(0, first));
  return at::cat(parts);
}

at::Tensor StepTotals::sum(const MetricSums& metrics, const Tensors& squared_norms) {
  settle_names(metrics);
  const auto zeros = [&](int64_t count) { return squared_norms.front().new_zeros({count}); };
  Tensors parts;
  for (const std::string& name : metric_names_) {
    const auto mine = metrics.find(name);
    const int64_t length = lengths_.at(name);
    parts.push_back(mine != metrics.end() ? mine->second.to(at::kDouble).reshape({length})
                                          : zeros(length));
  }
  Group& workers = mesh_->devices();
  for (const at::Tensor& mine : squared_norms) {
    parts.push_back(workers.size() == 1
                        ? mine
                        : at::cat({mine, zeros(1)}).index_select(0, places_).mul_(factors_));
  }
  at::Tensor totals = at::cat(parts);
  workers.sum(totals);
  return with_largest_of_each_metric(totals);
}

}  // namespace trainer
