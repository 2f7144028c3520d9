// A view of a checkpoint under other names, types and memory orders. Layouts are built from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

/// The same elements in two arrays. They are numbered by indices below `extents`, and each axis of
/// an array merges some of those indices, the slowest first. So [H × D, E] and [E, H, D] are mapped
/// by the extents {H, D, E} and the axes {{0, 1}, {2}} and {{2}, {0}, {1}}.
struct TensorMapping {
  struct End {
    StatePath path;
    std::vector<std::vector<size_t>> axes;
    /// Where the elements begin within a larger array; empty for its origin.
    Shape start;
  };

  Shape extents;
  End from;
  End to;
  /// Floats are multiplied by this as they are copied.
  double scale = 1;

  Slice box_in(const End& end) const;
  TensorMapping reversed() const { return {extents, to, from, 1 / scale}; }
};

/// Computes its arrays only as they are read, a slab at a time.
class Rearranged final : public CheckpointReader {
 public:
  /// Begins with no arrays, and with the scalars and facts of the source, which must outlive it.
  explicit Rearranged(CheckpointReader& source);

  /// The mappings must tile the array, and lie within arrays of the source. Types may differ if
  /// both are floats; a number too large for the new type throws an Error when it is read.
  void add(StoredArray array, std::vector<TensorMapping> mappings);
  /// Adds an array of the source, with its elements in the same order.
  void add_copy(const StoredArray& stored, StatePath path, DType dtype);
  /// Adds an array with no axes, of int32, int64 or float32.
  void add_number(StatePath path, DType dtype, double number);

  StateScalars& scalars() { return scalars_; }
  CheckpointFacts& facts() { return facts_; }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return scalars_; }
  const CheckpointFacts& facts() const override { return facts_; }
  void read_all(std::span<const ArrayRead> reads) override;

 private:
  struct Recipe {
    DType dtype = DType::float32;
    std::vector<TensorMapping> mappings;
    bool is_plain_copy = false;
    /// For an array with no mappings.
    double number = 0;
  };

  std::vector<std::byte> read_through(const TensorMapping& mapping, const Slice& box, DType dtype);

  CheckpointReader* source_;
  std::map<StatePath, DType> source_dtypes_;
  std::vector<StoredArray> arrays_;
  std::map<StatePath, Recipe> recipes_;
  StateScalars scalars_;
  CheckpointFacts facts_;
};

}  // namespace trainer::sdk
