// The geometry of boxes within an array. A box's own memory holds its elements in C order.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

bool lies_within(const Slice& box, const Shape& shape);

bool contains(const Slice& box, const Shape& point);

bool overlaps(const Slice& one, const Slice& other);

/// The boxes must overlap.
Slice overlap(const Slice& one, const Slice& other);

/// The same box, in coordinates that count from the start of `outer`.
Slice relative_to(Slice box, const Slice& outer);

/// What is left of the boxes without the elements of `cut`.
std::vector<Slice> without(const std::vector<Slice>& boxes, const Slice& cut);

size_t size_of(const Slice& box, DType dtype);
size_t size_of(const StoredArray& array);
using trainer::size_of;

/// How many elements come before `point` in the memory of `box`.
size_t offset_in(const Slice& box, const Shape& point);

/// Whether `inner`, which lies within `outer`, is contiguous in the memory of `outer`.
bool is_one_run(const Slice& inner, const Slice& outer);

/// The grid of cells that covers an array, with one point for each cell.
Slice grid_of(const Shape& shape, const Shape& cell);

/// Visits the points of a box in C order.
void for_each_point(const Slice& box, const std::function<void(const Shape&)>& visit);

/// Calls `visit(cell, box)` for each cell that `region` touches, of a grid that starts at `origin`.
void for_each_cell(const Slice& region, const Shape& origin, const Shape& cell_shape,
                   const std::function<void(const Shape&, const Slice&)>& visit);

/// Grows `unit` by whole multiples, from the last axis outwards, until it covers `limit` or would
/// hold more than `most_elements`.
Shape slab_shape(Shape unit, const Shape& limit, size_t most_elements);

/// Cuts a box into slabs that follow one another in its memory.
void for_each_slab(const Slice& box, size_t most_elements,
                   const std::function<void(const Slice&)>& visit);

/// Elements that are contiguous in the memory of each of two boxes.
struct Run {
  size_t source = 0;
  size_t destination = 0;
  size_t length = 0;
};

/// Covers the overlap of two boxes with runs that are as long as they can be, in rising order.
void for_each_run(const Slice& source, const Slice& destination,
                  const std::function<void(const Run&)>& visit);

/// Copies the overlap of two boxes between their memories. Returns the number of its elements.
size_t copy_overlap(const Slice& from, std::span<const std::byte> source, const Slice& to,
                    std::span<std::byte> destination, DType dtype);

}  // namespace trainer::sdk
