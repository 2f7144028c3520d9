// The numbers of a step that are summed over all workers, in one collective on the device.
#pragma once

#include <string>
#include <vector>

#include "mesh/agree.h"
#include "network/network.h"

namespace trainer {

class StepTotals {
 public:
  StepTotals(Network& network, Mesh& mesh, c10::Device device);

  /// Returns float64 sums: one for each of `metric_names`, and then one for each of `parameters`
  /// per tensor of `squared_norms`. Those tensors cover only this worker's trainable parameters.
  at::Tensor sum(const MetricSums& metrics, const Tensors& squared_norms);

  /// Returns the names of the metrics in the last `sum`. The first is "loss".
  const std::vector<std::string>& metric_names() const { return metric_names_; }
  /// Returns the trainable parameters of every pipeline stage.
  const std::vector<const Parameter*>& parameters() const { return parameters_; }

 private:
  void settle_names(const MetricSums& metrics);
  at::Tensor with_largest_of_each_metric(const at::Tensor& totals) const;

  Mesh* mesh_;
  std::vector<std::string> metric_names_;
  MetricLengths lengths_;
  bool has_warned_ = false;
  std::vector<const Parameter*> parameters_;
  /// For each of `parameters_`, its place among this worker's norms, or just past them.
  at::Tensor places_;
  /// 1 where this worker's norm counts, else 0. A NaN in any copy still shows.
  at::Tensor factors_;
};

}  // namespace trainer
