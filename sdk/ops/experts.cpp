#include <trainer/sdk/ops/experts.h>

#include <optional>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>

#include <trainer/sdk/ops/ops.h>

namespace trainer::sdk {

Routes Routes::to(const at::Tensor& chosen, int64_t experts) {
  const auto [sorted, order] = chosen.flatten().sort(/*stable=*/std::optional(true), 0, false);
  const at::Tensor places = at::arange(order.numel(), order.options());
  return {.order = order,
          .rows = places.scatter(0, order, places).view(chosen.sizes()),
          .ends = at::searchsorted(sorted, at::arange(experts, order.options()),
                                   /*out_int32=*/true, /*right=*/true)};
}

// Selecting a token several times would add its gradients in any order on a GPU.
at::Tensor Routes::gather(const at::Tensor& tokens) const {
  return tokens.unsqueeze(1).expand({-1, rows.size(1), -1}).flatten(0, 1).index_select(0, order);
}

OpFeatures GroupedLinear::features() const {
  OpFeatures all = features_of(precision);
  for (const Parameter* weight : weights) {
    all = features_of(*weight, std::move(all));
  }
  return all;
}

// Unlike the other references, this waits for the device, to learn the experts' numbers of rows.
GroupedLinear::Result GroupedLinear::reference() const {
  const at::Tensor rows = sorted_input();
  const at::Tensor ends = routes.ends.cpu();
  std::vector<int64_t> counts;
  int64_t routed = 0;
  for (const int32_t end : std::span(ends.const_data_ptr<int32_t>(), ends.numel())) {
    counts.push_back(end - std::exchange(routed, end));
  }
  counts.push_back(rows.size(0) - routed);
  const std::vector<at::Tensor> groups = rows.split_with_sizes(counts);

  std::vector<at::Tensor> projections;
  for (Parameter* weight : weights) {
    std::vector<at::Tensor> outputs;
    for (const at::Tensor& matrix : weight->value().unbind(0)) {
      outputs.push_back(linear_in(precision, groups[outputs.size()], matrix));
    }
    outputs.push_back(rows.new_zeros({counts.back(), weight->master().size(1)}));
    projections.push_back(at::cat(outputs));
  }
  return at::cat(projections, 1);
}

CombineExperts::Result CombineExperts::reference() const {
  const at::Tensor by_token =
      outputs.index_select(0, routes.rows.flatten()).unflatten(0, routes.rows.sizes());
  return by_token.mul(gates.unsqueeze(2)).sum(1).to(outputs.scalar_type());
}

}  // namespace trainer::sdk
