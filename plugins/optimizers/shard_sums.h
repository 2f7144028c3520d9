// Sums small tensors over their parameters' shards, in one collective for each group of workers.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include <ATen/ops/cat.h>

#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/parameter.h>

namespace trainer::optimizers {

class ShardSums {
 public:
  /// `part` must stay where it is until `finish` has replaced it.
  void add(const Parameter& parameter, at::Tensor& part) {
    Group* shards = &parameter.shards();
    if (shards->size() == 1) {
      return;
    }
    const auto found = std::ranges::find(batches_, shards, &Batch::first);
    (found != batches_.end() ? *found : batches_.emplace_back(shards, Parts()))
        .second.push_back(&part);
  }

  void finish() {
    for (const auto& [shards, parts] : std::exchange(batches_, {})) {
      std::vector<at::Tensor> flat;
      for (const at::Tensor* part : parts) {
        flat.push_back(part->flatten());
      }
      const at::Tensor sums = at::cat(flat);
      shards->sum(sums);
      int64_t used = 0;
      for (at::Tensor* part : parts) {
        *part = sums.narrow(0, used, part->numel()).view(part->sizes());
        used += part->numel();
      }
    }
  }

 private:
  using Parts = std::vector<at::Tensor*>;
  using Batch = std::pair<Group*, Parts>;

  /// In the order of their first use, which is the same on every worker.
  std::vector<Batch> batches_;
};

}  // namespace trainer::optimizers
