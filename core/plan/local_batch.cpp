#include "plan/local_batch.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <span>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/random.h>

#include "plan/transfer.h"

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

Batch tables_in(const at::Tensor& bytes, int64_t rows, int64_t tokens) {
  int64_t used = 0;
  const auto take = [&](at::ScalarType dtype, int64_t columns) {
    const int64_t size = rows * columns * c10::elementSize(dtype);
    return bytes.narrow(0, std::exchange(used, used + size), size).view(dtype).view({rows, -1});
  };
  Batch all{.tokens = take(at::kLong, tokens),
            .targets = take(at::kLong, tokens),
            .positions = take(at::kLong, tokens),
            .segments = take(at::kLong, tokens),
            .row_keys = take(at::kLong, 1).view({rows})};
  all.weights = take(at::kFloat, tokens);  // Last, so that the wider types are aligned.
  return all;
}

/// `host` has the same tables as `all`, and `segment_starts` a host tensor for each micro-batch.
std::vector<Batch> split_tables(const Batch& all, const Batch& host, int64_t micro_batch_size,
                                const std::vector<at::Tensor>& segment_starts) {
  std::vector<Batch> batches;
  for (const at::Tensor& starts : segment_starts) {
    const int64_t row = std::ssize(batches) * micro_batch_size;
    const auto part = [&](const at::Tensor& table) {
      return table.slice(0, row, row + micro_batch_size);
    };
    batches.push_back({.tokens = part(all.tokens),
                       .targets = part(all.targets),
                       .weights = part(all.weights),
                       .positions = part(all.positions),
                       .row_keys = part(all.row_keys),
                       .key = static_cast<uint64_t>(host.row_keys.const_data_ptr<int64_t>()[row])});
    if (starts.defined()) {
      batches.back().segments = part(all.segments);
      batches.back().segment_starts =
          starts.to(at::device(all.tokens.device()), /*non_blocking=*/true);
    }
  }
  return batches;
}

}  // namespace

void LocalBatch::count_in(const Row& row, double its_flops) {
  tokens += std::ssize(row.segments) - std::ranges::count(row.segments, 0);
  flops += its_flops;
  for (const float its_weight : row.weights) {
    targets += its_weight > 0 ? 1 : 0;
    weight += its_weight;
  }
}

double FlopCounts::of(const Row& row, size_t tokens) const {
  double flops = 0;
  for (size_t place = 0; place < tokens; ++place) {
    flops += per_token + (row.weights[place] > 0 ? per_target : 0) +
             (per_key * (static_cast<double>(row.positions[place]) + 0.5));
  }
  return flops;
}

double FlopCounts::of_padded(int64_t tokens) const {
  const auto length = static_cast<double>(tokens);
  return length * (per_token + per_target + (per_key * length / 2));
}

int64_t steps_read_ahead(int64_t tokens_per_step) {
  // Short steps must be prefetched in large numbers to keep the reading thread's wake-ups rare.
  constexpr int64_t tokens_ahead = 1U << 15U;
  constexpr int64_t most_steps = 32;
  return std::clamp<int64_t>(tokens_ahead / tokens_per_step, 2, most_steps);
}

LocalBatch BatchReader::read(int64_t first, int64_t count, int64_t step, int64_t least) const {
  const int64_t rows = std::max(count, least);
  const int64_t length = setup_.sequence_length;
  const int64_t sequence_bytes = (length * batch_bytes_per_token) + sizeof(int64_t);
  LocalBatch batch{.tables = host_buffer(rows * sequence_bytes, at::kByte, setup_.device)};
  if (rows > count) {
    batch.tables.zero_();
  }
  const Batch all = tables_in(batch.tables, rows, length);
  for (int64_t index = 0; index < count; ++index) {
    const Row row{.tokens = row_of<int64_t>(all.tokens, index),
                  .targets = row_of<int64_t>(all.targets, index),
                  .weights = row_of<float>(all.weights, index),
                  .positions = row_of<int64_t>(all.positions, index),
                  .segments = row_of<int64_t>(all.segments, index)};
    read_checked(first + index, row);
    all.row_keys.mutable_data_ptr<int64_t>()[index] = key_of(step, first + index);
    batch.count_in(row, setup_.flops.of_padded(length));
  }
  std::vector<at::Tensor> starts;
  for (const at::Tensor& segments : all.segments.split(setup_.micro_batch_size)) {
    starts.push_back(find_segment_starts(segments));
  }
  batch.numbers.resize(starts.size());
  for (int64_t index = 0; index < count; ++index) {
    batch.numbers[index / setup_.micro_batch_size].push_back(first + index);
  }
  if (std::ranges::none_of(starts, &at::Tensor::defined)) {
    batch.shape = {rows};
  }
  batch.micro_batches = [=, size = setup_.micro_batch_size](const at::Tensor& copy) {
    return split_tables(tables_in(copy, rows, length), all, size, starts);
  };
  return batch;
}

int64_t BatchReader::key_of(int64_t step, int64_t number) const {
  const uint64_t step_key = random::derive(random::derive(setup_.seed, "dropout"), step);
  return static_cast<int64_t>(random::derive(step_key, number));
}

at::Tensor BatchReader::find_segment_starts(const at::Tensor& segments) const {
  const std::span ids(segments.const_data_ptr<int64_t>(), segments.numel());
  if (std::ranges::max(ids) <= 1) {
    return {};
  }
  std::vector<int32_t> starts;
  for (int64_t token = 0; token <= std::ssize(ids); ++token) {
    if (token % setup_.sequence_length == 0 || ids[token] != ids[token - 1]) {
      starts.push_back(static_cast<int32_t>(token));
    }
  }
  at::Tensor tensor = host_buffer(std::ssize(starts), at::kInt, setup_.device);
  std::ranges::copy(starts, tensor.mutable_data_ptr<int32_t>());
  return tensor;
}

void BatchReader::read_checked(int64_t number, const Row& row) const {
  dataset_->read(number, row);
  const auto require = [&](bool holds, std::string_view fault) {
    if (!holds) {
      throw Error(
          std::format("sequence {} of the data ({}) has {}", number, dataset_->summary(), fault));
    }
  };
  require(all_below(row.tokens, setup_.vocab_size) && all_below(row.targets, setup_.vocab_size),
          "a token outside the model's vocabulary");
  require(all_below(row.positions, setup_.sequence_length),
          "a position outside data.sequence_length");
  require(std::ranges::all_of(row.weights,
                              [](float weight) { return weight >= 0 && std::isfinite(weight); }),
          "a weight that is negative or not finite");
  // A model may take a document's largest position for its length, and padding is no part of it.
  for (size_t place = row.segments.size(); place > 0 && row.segments[place - 1] == 0; --place) {
    row.positions[place - 1] = 0;
  }
}

}  // namespace trainer
