#include "loop/rows.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <span>

#include <ATen/ops/empty.h>

#include <trainer/api/error.h>
#include <trainer/api/random.h>
#include <trainer/api/tensor/backend.h>

#include "loop/assembly.h"

namespace trainer {
namespace {

template <class T>
std::span<T> row_of(const at::Tensor& tensor, int64_t row) {
  const int64_t length = tensor.size(1);
  return {tensor.mutable_data_ptr<T>() + (row * length), static_cast<size_t>(length)};
}

bool all_below(std::span<const int64_t> values, int64_t end) {
  return std::ranges::all_of(values, [&](int64_t value) { return value >= 0 && value < end; });
}

}  // namespace

int64_t steps_read_ahead(int64_t tokens_per_step) {
  // Short steps need many in stock to keep the reading thread's wake-ups rare.
  constexpr int64_t tokens_ahead = 1U << 15U;
  constexpr int64_t most_steps = 32;
  return std::clamp<int64_t>(tokens_ahead / tokens_per_step, 2, most_steps);
}

RowReader::RowReader(const Dataset& dataset, const Assembly& assembly, int64_t micro_batch_size)
    : dataset_(&dataset),
      device_(assembly.backend().device()),
      sequence_length_(assembly.sequence_length()),
      vocab_size_(assembly.vocab_size()),
      micro_batch_size_(micro_batch_size),
      dropout_key_(random::derive(assembly.seed(), "dropout")) {}

Rows RowReader::read(int64_t first, int64_t count, int64_t step) const {
  Rows rows{.first = first};
  while (rows.count < count) {
    append(rows, std::min(micro_batch_size_, count - rows.count),
           random::derive(dropout_key_, step));
  }
  return rows;
}

void RowReader::append(Rows& rows, int64_t count, uint64_t step_key) const {
  const auto table = [&](at::ScalarType dtype) {
    return at::empty({count, sequence_length_}, dtype);
  };
  Batch batch{.tokens = table(at::kLong),
              .targets = table(at::kLong),
              .weights = table(at::kFloat),
              .positions = table(at::kLong),
              .segments = table(at::kLong),
              .row_keys = at::empty({count}, at::kLong)};
  bool packed = false;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t number = rows.first + rows.count++;
    const Row row{.tokens = row_of<int64_t>(batch.tokens, index),
                  .targets = row_of<int64_t>(batch.targets, index),
                  .weights = row_of<float>(batch.weights, index),
                  .positions = row_of<int64_t>(batch.positions, index),
                  .segments = row_of<int64_t>(batch.segments, index)};
    dataset_->read(number, row);
    check(row, number);
    batch.row_keys.mutable_data_ptr<int64_t>()[index] =
        static_cast<int64_t>(random::derive(step_key, number));
    for (const int64_t segment : row.segments) {
      rows.tokens += segment != 0 ? 1 : 0;
      packed = packed || segment > 1;
    }
    for (const float weight : row.weights) {
      rows.targets += weight > 0 ? 1 : 0;
      rows.weight += weight;
    }
  }
  rows.micro_batches.push_back({.tokens = batch.tokens.to(device_),
                                .targets = batch.targets.to(device_),
                                .weights = batch.weights.to(device_),
                                .positions = batch.positions.to(device_),
                                .segments = packed ? batch.segments.to(device_) : at::Tensor(),
                                .row_keys = batch.row_keys.to(device_)});
}

void RowReader::check(const Row& row, int64_t number) const {
  const auto require = [&](bool holds, std::string_view fault) {
    if (!holds) {
      throw Error(
          std::format("row {} of the data ({}) has {}", number, dataset_->summary(), fault));
    }
  };
  require(all_below(row.tokens, vocab_size_) && all_below(row.targets, vocab_size_),
          "a token outside the model's vocabulary");
  require(all_below(row.positions, sequence_length_), "a position outside data.sequence_length");
  require(std::ranges::all_of(row.weights,
                              [](float weight) { return weight >= 0 && std::isfinite(weight); }),
          "a weight that is negative or not finite");
}

}  // namespace trainer
