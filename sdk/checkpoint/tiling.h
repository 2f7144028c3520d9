// Records which worker holds which elements of an array.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

/// How one array is divided among the workers. Every cut is carried through the whole array, which
/// gives a grid of tiles, each within the slice of one worker.
class Tiling {
 public:
  struct Piece {
    int rank = 0;
    Slice slice;
  };

  /// Throws an Error that names an element, unless the pieces hold each exactly once.
  Tiling(const StoredArray& array, std::span<const Piece> pieces);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// Where tiles begin and end along an axis: 0, each cut, and the axis's length.
  const std::vector<int64_t>& edges(size_t axis) const { return edges_[axis]; }

  /// The rank that has this element.
  int holder_of(const Shape& point) const;
  /// Calls `visit(box, rank)`.
  void for_each_tile(const std::function<void(const Slice&, int)>& visit) const;

 private:
  Shape tile_at(const Shape& point) const;
  Slice box_of(const Shape& tile) const;

  DType dtype_;
  Shape shape_;
  std::vector<std::vector<int64_t>> edges_;
  Slice grid_;
  /// The rank that holds each tile of the grid, in C order.
  std::vector<int> holders_;
};

}  // namespace trainer::sdk
