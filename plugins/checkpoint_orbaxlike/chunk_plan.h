// Zarr's grid is regular and a chunk has one writer, while workers may cut an array anywhere. So
// the grid follows the cuts where it can. A chunk that a cut crosses is written by the worker that
// holds its middle, and the others hand their parts of it over.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include <trainer/sdk/checkpoint/tiling.h>

#include "zarr.h"

namespace trainer::orbax::zarr {

/// The element whose holder writes the chunk at `box`.
Shape middle_of(const Slice& box, const Shape& array_shape);

/// The chunks of all arrays. Rank 0 makes the plan, and all workers follow it.
class ChunkPlan {
 public:
  explicit ChunkPlan(const Variant& variant) : variant_(variant) {}

  /// Chooses the array's chunks.
  Array add(const std::string& name, const sdk::Tiling& tiling);

  Array array_for(const std::string& name, DType dtype, const Shape& shape) const;
  bool has_handovers() const { return !donors_.empty(); }
  /// The ranks that hold parts of the chunks that `rank` writes.
  std::set<int> donors_of(int rank) const;

  static ChunkPlan parse(std::string_view bytes, const Variant& variant);
  std::string to_bytes() const;

 private:
  Variant variant_;
  std::map<std::string, Shape> chunk_shapes_;
  std::map<int, std::set<int>> donors_;
};

}  // namespace trainer::orbax::zarr
