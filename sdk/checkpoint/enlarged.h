// A view of a checkpoint in which some arrays have grown, as with a larger vocabulary.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

class Enlarged final : public CheckpointReader {
 public:
  /// The new elements. A token whose rows are the mean of the others gets an average logit, so it
  /// hardly changes what the model predicts.
  enum class Fill { zeros, mean_row };

  /// Begins as a view of all of the source, which must outlive it.
  explicit Enlarged(CheckpointReader& source) : source_(&source), arrays_(source.arrays()) {}

  /// No extent of `shape` may be smaller than before. `mean_row` is for more rows of a matrix.
  void enlarge(const StatePath& path, const Shape& shape, Fill fill);

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return source_->scalars(); }
  const CheckpointFacts& facts() const override { return source_->facts(); }
  void read_all(std::span<const ArrayRead> reads) override;

 private:
  struct Growth {
    StoredArray stored;
    Fill fill = Fill::zeros;
    /// Empty until it is needed.
    std::vector<std::byte> mean_row;
  };

  void read_grown(Growth& growth, const ArrayRead& read);

  CheckpointReader* source_;
  std::vector<StoredArray> arrays_;
  std::map<StatePath, Growth> growths_;
};

}  // namespace trainer::sdk
