// Reads the sequences of a data set into tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/tensor/pass.h>

namespace trainer {

/// A worker's sequences of one step, or of one micro-batch of an evaluation.
struct LocalBatch {
  int64_t count = 0;
  /// The number of tokens that are not padding.
  int64_t tokens = 0;
  /// The number of targets that have a weight.
  int64_t targets = 0;
  double weight = 0;
  /// The bytes of every table of a Batch, on the host, so that one copy takes them to the device.
  at::Tensor tables;
  int64_t sequence_length = 0;
  int64_t micro_batch_size = 0;
  /// One host tensor for each micro-batch, undefined where no sequence holds several documents.
  std::vector<at::Tensor> segment_starts;

  bool is_packed() const;
  /// Views of `copy`, which is `tables` or its copy on a device.
  std::vector<Batch> micro_batches(const at::Tensor& copy) const;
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
  };

  BatchReader(const Dataset& dataset, const Setup& setup) : dataset_(&dataset), setup_(setup) {}

  /// `step` decides only the sequences' random keys. Padding sequences follow, up to `least` in
  /// all, for a worker that must run as many micro-batches as the others.
  LocalBatch read(int64_t first, int64_t count, int64_t step, int64_t least = 1) const;

 private:
  LocalBatch allocate(int64_t count) const;
  /// The result is undefined unless a sequence holds several documents.
  at::Tensor find_segment_starts(const at::Tensor& segments) const;
  /// Kernels index memory with a sequence's numbers, so what a data plugin gives is checked.
  void check(const Row& row, int64_t number) const;

  const Dataset* dataset_;
  Setup setup_;
};

}  // namespace trainer
