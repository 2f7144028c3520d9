#include "datasets.h"

#include <algorithm>
#include <format>
#include <optional>
#include <string>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/random.h>

#include "shuffle.h"

namespace trainer::data {
namespace {

/// Marks the first `length` places of the row as one document, and pads the others.
void finish_row(const Row& row, size_t length) {
  for (size_t i = 0; i < row.tokens.size(); ++i) {
    const bool used = i < length;
    row.weights[i] = used ? 1.0F : 0.0F;
    row.segments[i] = used ? 1 : 0;
    row.positions[i] = static_cast<int64_t>(i);
    if (!used) {
      row.tokens[i] = row.targets[i] = 0;
    }
  }
}

class Windows final : public Dataset {
 public:
  Windows(Excerpt excerpt, int64_t length, int64_t rows, std::optional<uint64_t> shuffle_key)
      : excerpt_(std::move(excerpt)), length_(length), rows_(rows), shuffle_key_(shuffle_key) {}

  std::optional<int64_t> rows() const override { return rows_; }

  void read(int64_t number, const Row& row) const override {
    const int64_t first = excerpt_.begin + start_of(number);
    const auto length = static_cast<size_t>(std::min(length_, excerpt_.end - 1 - first));
    excerpt_.corpus->read(first, row.tokens.first(length));
    excerpt_.corpus->read(first + 1, row.targets.first(length));
    finish_row(row, length);
  }

  std::string fingerprint() const override {
    return std::format("{}:{}-{}", excerpt_.corpus->digest(), excerpt_.begin, excerpt_.end);
  }

  std::string summary() const override {
    return std::format("{} byte tokens of {}, in {} rows of {}", excerpt_.size(),
                       excerpt_.corpus->name(), rows_, length_);
  }

 private:
  /// Stored runs depend on this exact function.
  int64_t start_of(int64_t number) const {
    if (!shuffle_key_) {
      return (number % rows_) * length_;
    }
    const int64_t epoch = number / rows_;
    const uint64_t epoch_key = random::derive(*shuffle_key_, epoch);
    const auto window = static_cast<int64_t>(shuffled(number % rows_, rows_, epoch_key));
    // Rows that were cut at the same places in every epoch would be learned by heart sooner.
    const auto shift = static_cast<int64_t>(random::derive(epoch_key, "shift") % length_);
    const int64_t last_start = excerpt_.size() - 1 - length_;
    return std::min((window * length_) + (epoch == 0 ? 0 : shift), last_start);
  }

  Excerpt excerpt_;
  int64_t length_;
  int64_t rows_;
  std::optional<uint64_t> shuffle_key_;
};

class Synthetic final : public Dataset {
 public:
  explicit Synthetic(const DataSetup& setup)
      : key_(random::derive(setup.seed, "synthetic")), vocab_size_(setup.vocab_size) {}

  std::optional<int64_t> rows() const override { return std::nullopt; }

  void read(int64_t number, const Row& row) const override {
    const uint64_t row_key = random::derive(key_, number);
    for (size_t i = 0; i < row.tokens.size(); ++i) {
      row.tokens[i] = static_cast<int64_t>(random::derive(row_key, i) % vocab_size_);
      row.targets[i] = static_cast<int64_t>(random::derive(row_key, i + 1) % vocab_size_);
    }
    finish_row(row, row.tokens.size());
  }

  std::string fingerprint() const override { return std::format("synthetic:{}", vocab_size_); }

  std::string summary() const override {
    return std::format("endless random tokens below {}", vocab_size_);
  }

 private:
  uint64_t key_;
  uint64_t vocab_size_;
};

}  // namespace

std::unique_ptr<Dataset> training_rows(Excerpt excerpt, const DataSetup& setup, bool shuffle) {
  const int64_t length = setup.sequence_length;
  if (excerpt.size() <= length) {
    const int64_t held_out = excerpt.corpus->size() - excerpt.size();
    throw Refusal(std::format(
        "too little text in {}: {} tokens to train on{}, and one row needs {}; give more text, or "
        "a smaller data.sequence_length",
        excerpt.corpus->name(), excerpt.size(),
        held_out > 0 ? std::format(" after holding out {}", held_out) : "", length + 1));
  }
  const int64_t rows = (excerpt.size() - 1) / length;
  const auto key = shuffle ? std::optional(random::derive(setup.seed, "shuffle")) : std::nullopt;
  return std::make_unique<Windows>(std::move(excerpt), length, rows, key);
}

std::unique_ptr<Dataset> evaluation_rows(Excerpt excerpt, const DataSetup& setup) {
  if (excerpt.size() < 2) {
    throw Refusal(
        std::format("too little text in {}: evaluation needs 2 tokens and has {}; give more text{}",
                    excerpt.corpus->name(), excerpt.size(),
                    excerpt.begin > 0 ? ", or set data.eval_fraction higher or to 0" : ""));
  }
  const int64_t rows = ((excerpt.size() - 2) / setup.sequence_length) + 1;
  return std::make_unique<Windows>(std::move(excerpt), setup.sequence_length, rows, std::nullopt);
}

std::unique_ptr<Dataset> synthetic_rows(const DataSetup& setup) {
  return std::make_unique<Synthetic>(setup);
}

}  // namespace trainer::data
