#include "objective/scoring.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "network/network.h"
#include "objective/target_table.h"

namespace trainer {
namespace {

/// Neighbours that differ only in their last token, as the letters that answer a question do, have
/// the same inputs. So the model runs on the first, and only its head on the others.
struct Twins {
  Twins(std::span<const TokenSequence> sequences, bool may_fold) {
    for (int64_t index = 0; index < std::ssize(sequences); ++index) {
      const auto& [tokens, weights] = sequences[index];
      if (!may_fold || distinct.empty() || tokens.empty() || weights != distinct.back().weights ||
          !std::equal(tokens.begin(), tokens.end() - 1, distinct.back().tokens.begin())) {
        distinct.push_back(sequences[index]);
        firsts.push_back(index);
      }
    }
    firsts.push_back(std::ssize(sequences));
  }

  /// For each of these distinct sequences, the index of its `nth` twin or else of its last.
  std::vector<int64_t> nth_of(std::span<const int64_t> numbers, int64_t nth) const {
    std::vector<int64_t> indexes(numbers.size());
    std::ranges::transform(numbers, indexes.begin(), [&](int64_t number) {
      return std::min(firsts[number] + nth, firsts[number + 1] - 1);
    });
    return indexes;
  }

  std::vector<TokenSequence> distinct;
  std::vector<int64_t> firsts;
};

at::Tensor targets_of(std::span<const TokenSequence> sequences, std::span<const int64_t> indexes,
                      int64_t width) {
  at::Tensor table = at::zeros({std::ssize(indexes), width}, at::kLong);
  for (int64_t* row = table.mutable_data_ptr<int64_t>(); const int64_t index : indexes) {
    std::ranges::copy(std::span(sequences[index].tokens).subspan(1), row);
    row += width;
  }
  return table;
}

}  // namespace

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
    const Twins twins(sequences, layout.together == 1);
    const LocalBatch local = lay_out_sequences(assembly, twins.distinct, layout);
    std::vector<Batch> batches =
        assembly.my_micro_batches(local, local.tables.to(assembly.backend().device()));
    for (size_t index = 0; index < batches.size(); ++index) {
      const std::vector<int64_t>& numbers = local.numbers[index];
      batches[index].objective = [&](const ModelHead& head) {
        all[-1].add_(1);
        at::Tensor of_tokens = head.log_probabilities(temperature);
        std::vector<int64_t> indexes = twins.nth_of(numbers, 0);
        for (int64_t next = 1; !numbers.empty(); ++next) {
          const TargetTable places(batches[index], numbers, width);
          const at::Tensor mine = places.spread(of_tokens);
          if (has_results && mesh.index(Axis::context) == 0) {
            table.index_copy_(0, at::tensor(at::IntArrayRef(indexes)), mine.cpu());
          }
          if (const auto earlier = std::exchange(indexes, twins.nth_of(numbers, next));
              indexes == earlier) {
            break;
          }
          of_tokens = head.log_probabilities_of(
              places.pick(targets_of(sequences, indexes, width).to(of_tokens.device())),
              temperature);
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
