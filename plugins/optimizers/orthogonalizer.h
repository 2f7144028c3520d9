// Orthogonalizes Muon's matrices, whose slices may be on several workers. Those of one shape go in
// one batch, of which each worker takes a share, replicas too.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer::optimizers {

class Orthogonalizer {
 public:
  struct Rules {
    int64_t iterations = 0;
    double eps = 0;
    at::ScalarType dtype = at::kFloat;
  };

  /// The last two axes of each parameter are a matrix.
  Orthogonalizer(std::vector<Parameter*> parameters, Group& workers, const Rules& rules)
      : parameters_(std::move(parameters)), workers_(&workers), rules_(rules) {
    for (size_t index = 0; index < parameters_.size(); ++index) {
      const Parameter& parameter = *parameters_[index];
      const auto found = std::ranges::find_if(batches_, [&](const Batch& batch) {
        const Parameter& first = *parameters_[batch.front()];
        return first.shape() == parameter.shape() && &first.shards() == &parameter.shards() &&
               has_room(batch, first);
      });
      (found != batches_.end() ? *found : batches_.emplace_back()).push_back(index);
    }
  }

  /// Given the indices of some parameters, it fills this worker's slice of each one's matrices.
  using Fill = std::function<void(const std::vector<size_t>&, const std::vector<at::Tensor>&)>;

  /// Returns the slices of the results, in fp32 or in the type of the rules.
  std::vector<at::Tensor> operator()(const Fill& fill, const OpTable& ops) const {
    std::vector<at::Tensor> results(parameters_.size());
    for (const Batch& batch : batches_) {
      const Parameter& first = *parameters_[batch.front()];
      const bool is_split = first.shards().size() > 1;
      Shape shape = first.shape();
      shape.insert(shape.begin(), std::ssize(batch));
      const auto slices_of = [&](const at::Tensor& wholes) {
        std::vector<at::Tensor> slices;
        for (const size_t index : batch) {
          slices.push_back(parameters_[index]->slice_of(wholes[std::ssize(slices)]));
        }
        return slices;
      };
      const at::Tensor wholes = is_split ? first.master().new_zeros(shape, at::kFloat)
                                         : first.master().new_empty(shape, at::kFloat);
      fill(batch, slices_of(wholes));
      first.shards().sum(wholes);
      const auto slices = slices_of(share_out(wholes.flatten(0, -3), ops).reshape(shape));
      for (size_t place = 0; place < batch.size(); ++place) {
        results[batch[place]] = is_split ? slices[place].clone() : slices[place];
      }
    }
    return results;
  }

 private:
  /// Indices of parameters.
  using Batch = std::vector<size_t>;

  /// Every worker holds a batch whole for a moment, so large matrices come only one to a worker.
  bool has_room(const Batch& batch, const Parameter& first) const {
    constexpr int64_t most_elements = 1 << 25;
    constexpr int most_sharers = 16;
    return std::ssize(batch) < std::min(workers_->size(), most_sharers) ||
           (std::ssize(batch) + 1) * element_count(first.shape()) <= most_elements;
  }

  /// These two overwrite the matrices.
  at::Tensor orthogonalized(const at::Tensor& matrices, const OpTable& ops) const {
    const at::Tensor norms = matrices.flatten(1).norm(2, {1}).view({-1, 1, 1});
    const at::Tensor scaled = matrices.mul_((norms + rules_.eps).reciprocal_()).to(rules_.dtype);
    const bool is_tall = matrices.size(1) > matrices.size(2);
    const at::Tensor wide =
        ops.run(sdk::Orthogonalize{is_tall ? scaled.transpose(1, 2) : scaled, rules_.iterations});
    return is_tall ? wide.transpose(1, 2) : wide;
  }

  at::Tensor share_out(const at::Tensor& matrices, const OpTable& ops) const {
    if (workers_->size() == 1) {
      return orthogonalized(matrices, ops);
    }
    const int64_t begin = matrices.size(0) * workers_->rank() / workers_->size();
    const int64_t end = matrices.size(0) * (workers_->rank() + 1) / workers_->size();
    if (begin < end) {
      const at::Tensor mine = matrices.slice(0, begin, end);
      mine.copy_(orthogonalized(mine, ops));
    }
    matrices.slice(0, 0, begin).zero_();
    matrices.slice(0, end).zero_();
    workers_->sum(matrices);
    return matrices;
  }

  std::vector<Parameter*> parameters_;
  Group* workers_;
  Rules rules_;
  std::vector<Batch> batches_;
};

}  // namespace trainer::optimizers
