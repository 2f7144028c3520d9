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
      : key_(random::derive(setup.seed, "synthetic")), vocab_size_(setup.vocab_size) {}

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

  std::string fingerprint() const override { return std::format("synthetic:{}", vocab_size_); }

  std::string summary() const override {
    return std::format("endless random tokens below {}", vocab_size_);
  }

 private:
  uint64_t key_;
  uint64_t vocab_size_;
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
    throw Refusal(std::format("the subset has none of the {} rows of {}; widen it",
                              samples_->size(), samples_->contents()));
  }
}

// Stored runs depend on this exact function.
void Epochs::read_shuffled(int64_t number, std::optional<uint64_t> key, const Row& row) const {
  int64_t index = number % rows_;
  uint64_t shift = 0;
  if (key) {
    const int64_t epoch = number / rows_;
    const uint64_t epoch_key = random::derive(*key, epoch);
    index = static_cast<int64_t>(shuffled(index, rows_, epoch_key));
    // Sequences that were cut at the same places in every epoch would be memorized sooner. A subset
    // is not shifted, since its sequences would then reach outside it.
    shift = epoch == 0 || subset_ ? 0 : random::derive(epoch_key, "shift");
  }
  samples_->read(subset_ ? subset_->place_of(index, samples_->size_for_subsets()) : index, shift,
                 row);
}

std::string Epochs::fingerprint() const {
  return samples_->fingerprint() +
         (subset_ ? std::format(":{} from {}", rows_,
                                subset_->place_of(0, samples_->size_for_subsets()))
                  : "");
}

std::string Epochs::summary() const {
  return std::format("{}, in {} rows of {}{}{}", samples_->contents(), samples_->size(), length_,
                     subset_ ? std::format(", of which the subset has {}", rows_) : "", remarks_);
}

std::unique_ptr<Dataset> synthetic_rows(const DataSetup& setup) {
  return std::make_unique<Synthetic>(setup);
}

}  // namespace trainer::data
