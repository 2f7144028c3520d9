// Reads the sequences of a data set into tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/tensor/pass.h>

namespace trainer {

/// A worker's sequences of one step, or of one round of an evaluation.
struct LocalBatch {
  /// The number of tokens that are not padding.
  int64_t tokens = 0;
  /// The number of targets that have a weight.
  int64_t targets = 0;
  double weight = 0;
  /// Of the forward and the backward pass.
  double flops = 0;
  /// The bytes of every table of a Batch, on the host, so that one copy takes them to the device.
  at::Tensor tables;
  /// Returns views of its argument, which is `tables` or its copy on a device.
  std::function<std::vector<Batch>(const at::Tensor&)> micro_batches;
  /// Batches of one shape differ only in the contents of `tables`. Empty if this one is like no
  /// other.
  std::vector<int64_t> shape;
  /// For each micro-batch, the rising numbers of its sequences.
  std::vector<std::vector<int64_t>> numbers;

  // An objective sets these two.
  /// Completes the micro-batch of this index, once it is this worker's part.
  std::function<void(size_t, Batch&)> complete;
  /// This worker's sums of the metrics that need no micro-batch.
  std::map<std::string, double> metrics;

  void count_in(const Row& row, double its_flops);
};

/// What training costs, leaving out recomputation.
struct FlopCounts {
  double per_token = 0;
  /// The head's, which only a target needs.
  double per_target = 0;
  /// Attention's, for each key that a query sees.
  double per_key = 0;

  /// For the first `tokens` of a sequence without padding.
  double of(const Row& row, size_t tokens) const;
  double of_padded(int64_t tokens) const;
};

/// The bytes that one token takes in the five tables of a Batch.
constexpr size_t batch_bytes_per_token = (4 * sizeof(int64_t)) + sizeof(float);

/// Returns how many steps of this size to prefetch, which is at least 2.
int64_t steps_read_ahead(int64_t tokens_per_step);

/// Any thread may use it.
class BatchReader {
 public:
  struct Setup {
    c10::Device device;
    int64_t sequence_length = 0;
    int64_t vocab_size = 0;
    int64_t micro_batch_size = 0;
    uint64_t seed = 0;
    FlopCounts flops;
  };

  BatchReader(const Dataset& dataset, const Setup& setup) : dataset_(&dataset), setup_(setup) {}

  /// `step` decides only the sequences' random keys. Padding sequences follow, up to `least` in
  /// all, for a worker that must run as many micro-batches as the others.
  LocalBatch read(int64_t first, int64_t count, int64_t step, int64_t least = 1) const;

  const Setup& setup() const { return setup_; }
  /// Kernels index memory with a sequence's numbers, so what a data plugin gives is checked.
  void read_checked(int64_t number, const Row& row) const;
  int64_t key_of(int64_t step, int64_t number) const;

 private:
  /// The result is undefined unless a sequence holds several documents.
  at::Tensor find_segment_starts(const at::Tensor& segments) const;

  const Dataset* dataset_;
  Setup setup_;
};

}  // namespace trainer
