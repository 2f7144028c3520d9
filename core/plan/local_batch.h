// From rows of a data set to tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/tensor/pass.h>

namespace trainer {

/// A worker's rows of one step, or of one pass of an evaluation.
struct LocalBatch {
  int64_t count = 0;
  /// All but padding.
  int64_t tokens = 0;
  /// Those with a weight.
  int64_t targets = 0;
  double weight = 0;
  /// The bytes of every table of a Batch, on the host, so that one copy takes them to the device.
  at::Tensor tables;
  int64_t sequence_length = 0;
  int64_t micro_batch_size = 0;
  /// For each micro-batch, on the host; undefined where no row holds more than one document.
  std::vector<at::Tensor> segment_starts;

  bool is_packed() const;
  /// Views of `copy`, which is `tables` or its copy on a device.
  std::vector<Batch> micro_batches(const at::Tensor& copy) const;
};

/// In the five tables of a Batch.
constexpr size_t batch_bytes_per_token = (4 * sizeof(int64_t)) + sizeof(float);

/// How many steps of this size to keep in stock; at least 2.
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

  /// `step` decides only the rows' random keys. Rows of padding follow, up to `least` in all, for a
  /// worker that must keep others company.
  LocalBatch read(int64_t first, int64_t count, int64_t step, int64_t least = 1) const;

 private:
  LocalBatch allocate(int64_t count) const;
  /// Undefined unless a row holds several documents.
  at::Tensor find_segment_starts(const at::Tensor& segments) const;
  /// Kernels index memory with a row's numbers, so no data plugin is taken at its word.
  void check(const Row& row, int64_t number) const;

  const Dataset* dataset_;
  Setup setup_;
};

}  // namespace trainer
