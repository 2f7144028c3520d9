// The geometry of boxes within an array. A box's own memory holds its elements in C order.
#pragma once

#include <cstddef>
#include <functional>

#include <trainer/api/state.h>

namespace trainer::orbax {

bool lies_within(const Slice& box, const Shape& shape);

/// The boxes must overlap.
Slice overlap(const Slice& one, const Slice& other);

/// How many elements come before `point` in the memory of `box`.
size_t offset_in(const Slice& box, const Shape& point);

/// Calls `visit(cell, box)` for each cell that `region` touches, of a grid that starts at `origin`.
void for_each_cell(const Slice& region, const Shape& origin, const Shape& cell_shape,
                   const std::function<void(const Shape&, const Slice&)>& visit);

/// Elements that lie together in the memory of both of two boxes.
struct Run {
  size_t source = 0;
  size_t destination = 0;
  size_t length = 0;
};

/// Covers the overlap of two boxes with runs that are as long as they can be, in rising order.
void for_each_run(const Slice& source, const Slice& destination,
                  const std::function<void(const Run&)>& visit);

}  // namespace trainer::orbax
