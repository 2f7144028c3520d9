#include "objective/scoring.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "network/network.h"
#include "objective/target_table.h"

namespace trainer {

at::Tensor score_sequences(const Assembly& assembly, Network& network,
                           std::span<const TokenSequence> sequences, BatchLayout layout,
                           double temperature) {
  const Mesh& mesh = assembly.mesh();
  const int64_t width = most_inputs(sequences);
  // The last element counts the calls of the model's head.
  const at::Tensor all = at::zeros({(std::ssize(sequences) * width) + 1}, at::kFloat);
  at::Tensor table = all.slice(0, 0, -1).view({std::ssize(sequences), width});
  const bool has_results =
      mesh.index(Axis::tensor) == 0 && mesh.index(Axis::pipeline) + 1 == mesh.size(Axis::pipeline);
  // A frozen model is whole on each worker, so only those that keep the results run it.
  if (&network == &assembly.network() || has_results) {
    layout.graphs = {&network.graph()};
    const LocalBatch local = lay_out_sequences(assembly, sequences, layout);
    std::vector<Batch> batches =
        assembly.my_micro_batches(local, local.tables.to(assembly.backend().device()));
    for (size_t index = 0; index < batches.size(); ++index) {
      const std::vector<int64_t>& numbers = local.numbers[index];
      batches[index].objective = [&](const ModelHead& head) {
        all[-1].add_(1);
        const at::Tensor of_tokens = head.log_probabilities(temperature);
        if (!numbers.empty()) {
          const at::Tensor mine = TargetTable(batches[index], numbers, width).spread(of_tokens);
          if (has_results && mesh.index(Axis::context) == 0) {
            table.index_copy_(0, at::tensor(at::IntArrayRef(numbers)), mine.cpu());
          }
        }
        return of_tokens.new_zeros({});
      };
      network.evaluate(batches[index]);
    }
    network.finish_evaluation();
  }
  mesh.hosts().sum(all);
  if (all[-1].item<float>() == 0) {
    throw Refusal(
        "this model computes its loss by itself, so it works only with the default objective; its "
        "last block must return what LinearLayer::cross_entropy gives");
  }
  return table;
}

}  // namespace trainer
