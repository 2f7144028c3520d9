#include "rows/datasets.h"

#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/random.h>

#include "rows/shuffle.h"

namespace trainer::data {
namespace {

class Synthetic final : public Dataset {
 public:
  explicit Synthetic(const DataSetup& setup)
      : key_(random::derive(setup.seed, "synthetic")),
        vocab_size_(setup.vocab_size),
        length_(setup.sequence_length) {}

  std::optional<int64_t> rows() const override { return std::nullopt; }

  void read(int64_t number, const Row& row) const override {
    const uint64_t row_key = random::derive(key_, number);
    for (size_t i = 0; i < row.tokens.size(); ++i) {
      row.tokens[i] = static_cast<int64_t>(random::derive(row_key, i) % vocab_size_);
      row.targets[i] = static_cast<int64_t>(random::derive(row_key, i + 1) % vocab_size_);
      row.weights[i] = 1;
    }
    mark_document(row, 0, row.tokens.size());
  }

  std::optional<int64_t> count_tokens(int64_t /*first*/, int64_t count) const override {
    return count * length_;
  }

  std::string fingerprint() const override { return std::format("synthetic:{}", vocab_size_); }

  std::string summary() const override {
    return std::format("endless random tokens below {}", vocab_size_);
  }

 private:
  uint64_t key_;
  uint64_t vocab_size_;
  int64_t length_;
};

}  // namespace

Epochs::Epochs(std::unique_ptr<Samples> samples, std::optional<Subset> subset, int64_t length,
               std::string remarks)
    : samples_(std::move(samples)),
      subset_(std::move(subset)),
      length_(length),
      remarks_(std::move(remarks)),
      rows_(subset_ ? subset_->size_within(samples_->size_for_subsets()) : samples_->size()) {
  if (rows_ == 0) {
    throw Refusal(std::format("the subset has none of the {} sequences of {}; widen it",
                              samples_->size(), samples_->contents()));
  }
}

// Stored runs depend on these two exact functions.
int64_t Epochs::sample_of(int64_t number, std::optional<uint64_t> key) const {
  int64_t index = number % rows_;
  if (key) {
    index = static_cast<int64_t>(shuffled(index, rows_, random::derive(*key, number / rows_)));
  }
  return subset_ ? subset_->place_of(index, samples_->size_for_subsets()) : index;
}

void Epochs::read_shuffled(int64_t number, std::optional<uint64_t> key, const Row& row) const {
  // Sequences that were cut at the same places in every epoch would be memorized sooner. A subset
  // is not shifted, since its sequences would then reach outside it.
  const int64_t epoch = number / rows_;
  const uint64_t shift =
      key && epoch > 0 && !subset_ ? random::derive(random::derive(*key, epoch), "shift") : 0;
  samples_->read(sample_of(number, key), shift, row);
}

std::optional<int64_t> Epochs::count_shuffled(int64_t first, int64_t count,
                                              std::optional<uint64_t> key) const {
  if (const std::optional<int64_t> length = common_length()) {
    return count * *length;
  }
  int64_t tokens = 0;
  for (int64_t number = first, end = first + count; number < end;) {
    // Whole epochs all have the same tokens, so only the first of them is counted.
    const int64_t repeats = number % rows_ == 0 ? std::max<int64_t>(1, (end - number) / rows_) : 1;
    for (const int64_t stop = std::min(end, ((number / rows_) + 1) * rows_); number < stop;
         ++number) {
      const std::optional<int64_t> its_tokens = samples_->tokens_in(sample_of(number, key));
      if (!its_tokens) {
        return std::nullopt;
      }
      tokens += repeats * *its_tokens;
    }
    number += (repeats - 1) * rows_;
  }
  return tokens;
}

std::string Epochs::fingerprint() const {
  return samples_->fingerprint() +
         (subset_ ? std::format(":{} from {}", rows_,
                                subset_->place_of(0, samples_->size_for_subsets()))
                  : "");
}

std::string Epochs::summary() const {
  return std::format("{}, in {} sequences of {}{}{}{}", samples_->contents(), samples_->size(),
                     common_length() ? "" : "up to ", common_length().value_or(length_),
                     subset_ ? std::format(", of which the subset has {}", rows_) : "", remarks_);
}

std::unique_ptr<Dataset> synthetic_rows(const DataSetup& setup) {
  return std::make_unique<Synthetic>(setup);
}

}  // namespace trainer::data
