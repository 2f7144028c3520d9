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

  /// `input` gives this worker's slice for the parameter of an index. Returns the results' slices.
  std::vector<at::Tensor> operator()(const std::function<at::Tensor(size_t)>& input,
                                     const OpTable& ops) const {
    std::vector<at::Tensor> results(parameters_.size());
    for (const Batch& batch : batches_) {
      const Parameter& first = *parameters_[batch.front()];
      const bool is_split = first.shards().size() > 1;
      Shape shape = first.shape();
      shape.insert(shape.begin(), std::ssize(batch));
      const at::Tensor wholes =
          is_split ? first.master().new_zeros(shape) : first.master().new_empty(shape);
      const auto slice_at = [&](int64_t place) {
        return parameters_[batch[place]]->slice_of(wholes[place]);
      };
      for (int64_t place = 0; place < std::ssize(batch); ++place) {
        slice_at(place).copy_(input(batch[place]));
      }
      first.shards().sum(wholes);
      share_out(wholes.flatten(0, -3), ops);
      for (int64_t place = 0; place < std::ssize(batch); ++place) {
        results[batch[place]] = is_split ? slice_at(place).clone() : slice_at(place);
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

  /// In place.
  void share_out(const at::Tensor& matrices, const OpTable& ops) const {
    const int64_t begin = matrices.size(0) * workers_->rank() / workers_->size();
    const int64_t end = matrices.size(0) * (workers_->rank() + 1) / workers_->size();
    if (begin < end) {
      const at::Tensor mine = matrices.slice(0, begin, end);
      const at::Tensor wide = mine.size(1) > mine.size(2) ? mine.transpose(1, 2) : mine;
      mine.div_(mine.norm(2, {1, 2}, true) + rules_.eps);
      wide.copy_(ops.run(sdk::Orthogonalize{wide.to(rules_.dtype), rules_.iterations}));
    }
    matrices.slice(0, 0, begin).zero_();
    matrices.slice(0, end).zero_();
    workers_->sum(matrices);
  }

  std::vector<Parameter*> parameters_;
  Group* workers_;
  Rules rules_;
  std::vector<Batch> batches_;
};

}  // namespace trainer::optimizers
