// Collectives on tensors (all-reduce, all-gather, reduce-scatter, all-to-all) over a group of
// workers.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <ATen/core/Tensor.h>

namespace trainer {

/// Workers that begin the same collectives in the same order. Tensors are contiguous and outside
/// autograd.
class Group {
 public:
  /// Call it once, before the tensors are used again. A device waits in its queue, and the host
  /// continues. Throws Error when a worker has failed, or at the deadline.
  using Wait = std::function<void()>;

  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// All-reduce: replaces `values` by their sum over the workers, with the same bits on each.
  [[nodiscard]] virtual Wait begin_sum(const at::Tensor& values) = 0;
  /// All-gather: fills `all`, which is `size()` times as large, with each worker's `mine`, by rank.
  [[nodiscard]] virtual Wait begin_gather(const at::Tensor& mine, const at::Tensor& all) = 0;
  /// Reduce-scatter: `mine` gets the sum of this worker's part of every worker's `all`.
  [[nodiscard]] virtual Wait begin_scatter_sum(const at::Tensor& all, const at::Tensor& mine) = 0;
  /// A tensor, and how many of its elements belong to each worker, by rank.
  struct Parts {
    at::Tensor all;
    std::vector<int64_t> lengths;
  };
  /// All-to-all: sends each worker its part of `outgoing`, and fills its part of `incoming`.
  [[nodiscard]] virtual Wait begin_all_to_all(const Parts& outgoing, const Parts& incoming);

  /// These two involve two workers only. Messages between them arrive in order.
  [[nodiscard]] virtual Wait begin_send(const at::Tensor& values, int to) = 0;
  [[nodiscard]] virtual Wait begin_receive(const at::Tensor& values, int from) = 0;

  void sum(const at::Tensor& values) { begin_sum(values)(); }
};

/// The group that has only this worker.
Group& solo_group();

}  // namespace trainer
