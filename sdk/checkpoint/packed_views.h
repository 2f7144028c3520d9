// Views of a checkpoint that unpack its packed arrays, and that pack arrays as they are read.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/api/packed_arrays.h>

namespace trainer::sdk {

/// What a packed array stands for: its plain name and shape, in fp32. Nothing for any other array.
std::optional<StoredArray> plain_form_of(const StoredArray& array);

/// In it, each packed array has its plain form. Null if there is none. `source` must outlive it.
std::unique_ptr<CheckpointReader> with_arrays_unpacked(CheckpointReader& source);

/// It packs a few rows at a time, so that no unpacked array ever exists whole.
class PackedView final : public CheckpointReader {
 public:
  /// Begins as a view of all of `plain`. What `stored` has in the right packing already is read
  /// from there. Both must outlive it.
  PackedView(CheckpointReader& plain, CheckpointReader& stored)
      : plain_(&plain), stored_(&stored), arrays_(plain.arrays()) {}

  /// `plain` must have the plain form of this packed array.
  void add(const StoredArray& array);

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return plain_->scalars(); }
  const CheckpointFacts& facts() const override { return plain_->facts(); }
  void read_all(std::span<const ArrayRead> reads) override;

 private:
  void pack(const ArrayRead& read);

  CheckpointReader* plain_;
  CheckpointReader* stored_;
  std::vector<StoredArray> arrays_;
  /// For each packed array, whether `stored_` has it.
  std::map<StatePath, bool> is_stored_;
};

}  // namespace trainer::sdk
