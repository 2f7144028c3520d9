// The geometry of boxes within an array. A box's own memory holds its elements in C order.
#pragma once

#include <cstddef>
#include <functional>

#include <trainer/api/state.h>

namespace trainer::sdk {

TRAINER_API bool lies_within(const Slice& box, const Shape& shape);

TRAINER_API bool contains(const Slice& box, const Shape& point);

/// The boxes must overlap.
TRAINER_API Slice overlap(const Slice& one, const Slice& other);

/// How many elements come before `point` in the memory of `box`.
TRAINER_API size_t offset_in(const Slice& box, const Shape& point);

/// In C order.
TRAINER_API void for_each_point(const Slice& box, const std::function<void(const Shape&)>& visit);

/// Calls `visit(cell, box)` for each cell that `region` touches, of a grid that starts at `origin`.
TRAINER_API void for_each_cell(const Slice& region, const Shape& origin, const Shape& cell_shape,
                               const std::function<void(const Shape&, const Slice&)>& visit);

/// Elements that lie together in the memory of both of two boxes.
struct Run {
  size_t source = 0;
  size_t destination = 0;
  size_t length = 0;
};

/// Covers the overlap of two boxes with runs that are as long as they can be, in rising order.
TRAINER_API void for_each_run(const Slice& source, const Slice& destination,
                              const std::function<void(const Run&)>& visit);

}  // namespace trainer::sdk
