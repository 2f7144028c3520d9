#include "loop/step_totals.h"

#include <algorithm>
#include <format>
#include <set>

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <trainer/api/log.h>

#include "mesh/agree.h"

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
  std::set<std::string> names;
  for (const auto& [name, sum] : metrics) {
    names.insert(name);
  }
  if (metric_names_.empty() || mesh_->devices().size() == 1) {
    names = unite(mesh_->world(), "metrics", names);
    names.erase("loss");
    metric_names_ = {"loss"};
    metric_names_.insert(metric_names_.end(), names.begin(), names.end());
  }
  for (const std::string& name : names) {
    if (std::ranges::count(metric_names_, name) == 0 && !std::exchange(has_warned_, true)) {
      log::warning(std::format(
          "the metric {} is left out: many workers report only those of their first step", name));
    }
  }
}

at::Tensor StepTotals::sum(const MetricSums& metrics, const Tensors& squared_norms) {
  settle_names(metrics);
  const auto zero = [&] { return squared_norms.front().new_zeros({1}); };
  Tensors parts;
  for (const std::string& name : metric_names_) {
    const auto mine = metrics.find(name);
    parts.push_back(mine != metrics.end() ? mine->second.to(at::kDouble).reshape({1}) : zero());
  }
  Group& workers = mesh_->devices();
  for (const at::Tensor& mine : squared_norms) {
    parts.push_back(workers.size() == 1
                        ? mine
                        : at::cat({mine, zero()}).index_select(0, places_).mul_(factors_));
  }
  at::Tensor totals = at::cat(parts);
  workers.sum(totals);
  return totals;
}

}  // namespace trainer
