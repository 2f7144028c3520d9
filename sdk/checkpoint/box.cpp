#include <trainer/sdk/checkpoint/box.h>

#include <algorithm>
#include <cstring>

namespace trainer::sdk {
namespace {

/// Moves to the next point of the box in C order, along its first `axes` only. False at the end.
bool advance(Shape& point, const Slice& box, size_t axes) {
  while (axes-- > 0) {
    if (++point[axes] < box.start[axes] + box.extent[axes]) {
      return true;
    }
    point[axes] = box.start[axes];
  }
  return false;
}

}  // namespace

bool lies_within(const Slice& box, const Shape& shape) {
  if (box.start.size() != shape.size() || box.extent.size() != shape.size()) {
    return false;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (box.start[axis] < 0 || box.extent[axis] < 0 ||
        box.extent[axis] > shape[axis] - box.start[axis]) {
      return false;
    }
  }
  return true;
}

bool contains(const Slice& box, const Shape& point) {
  for (size_t axis = 0; axis < point.size(); ++axis) {
    if (point[axis] < box.start[axis] || point[axis] >= box.start[axis] + box.extent[axis]) {
      return false;
    }
  }
  return true;
}

Slice overlap(const Slice& one, const Slice& other) {
  Slice both = one;
  for (size_t axis = 0; axis < one.start.size(); ++axis) {
    const int64_t end =
        std::min(one.start[axis] + one.extent[axis], other.start[axis] + other.extent[axis]);
    both.start[axis] = std::max(one.start[axis], other.start[axis]);
    both.extent[axis] = end - both.start[axis];
  }
  return both;
}

bool overlaps(const Slice& one, const Slice& other) {
  return std::ranges::all_of(overlap(one, other).extent, [](int64_t extent) { return extent > 0; });
}

Slice relative_to(Slice box, const Slice& outer) {
  std::ranges::transform(box.start, outer.start, box.start.begin(), std::minus());
  return box;
}

std::vector<Slice> without(const std::vector<Slice>& boxes, const Slice& cut) {
  std::vector<Slice> left;
  for (Slice box : boxes) {
    if (!overlaps(box, cut)) {
      left.push_back(box);
      continue;
    }
    const Slice both = overlap(box, cut);
    for (size_t axis = 0; axis < both.start.size(); ++axis) {
      const int64_t end = box.start[axis] + box.extent[axis];
      const auto keep = [&](int64_t from, int64_t to) {
        if (from < to) {
          left.push_back(box);
          left.back().start[axis] = from;
          left.back().extent[axis] = to - from;
        }
      };
      keep(box.start[axis], both.start[axis]);
      keep(both.start[axis] + both.extent[axis], end);
      box.start[axis] = both.start[axis];
      box.extent[axis] = both.extent[axis];
    }
  }
  return left;
}

size_t size_of(const Slice& box, DType dtype) {
  return static_cast<size_t>(element_count(box.extent)) * size_of(dtype);
}

size_t size_of(const StoredArray& array) {
  return size_of(Slice::whole(array.shape), array.dtype);
}

size_t offset_in(const Slice& box, const Shape& point) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < point.size(); ++axis) {
    offset = (offset * box.extent[axis]) + point[axis] - box.start[axis];
  }
  return static_cast<size_t>(offset);
}

bool is_one_run(const Slice& inner, const Slice& outer) {
  Shape last = inner.start;
  for (size_t axis = 0; axis < last.size(); ++axis) {
    last[axis] += inner.extent[axis] - 1;
  }
  return offset_in(outer, last) - offset_in(outer, inner.start) + 1 ==
         static_cast<size_t>(element_count(inner.extent));
}

Slice grid_of(const Shape& shape, const Shape& cell) {
  Slice grid = Slice::whole(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    grid.extent[axis] = (shape[axis] + cell[axis] - 1) / cell[axis];
  }
  return grid;
}

void for_each_point(const Slice& box, const std::function<void(const Shape&)>& visit) {
  Shape point = box.start;
  for (bool more = element_count(box.extent) > 0; more; more = advance(point, box, point.size())) {
    visit(point);
  }
}

void for_each_cell(const Slice& region, const Shape& origin, const Shape& cell_shape,
                   const std::function<void(const Shape&, const Slice&)>& visit) {
  if (element_count(region.extent) == 0) {
    return;
  }
  const size_t axes = cell_shape.size();
  Slice cells = region;
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t first = region.start[axis] - origin[axis];
    const int64_t last = first + region.extent[axis] - 1;
    cells.start[axis] = first / cell_shape[axis];
    cells.extent[axis] = (last / cell_shape[axis]) - cells.start[axis] + 1;
  }
  Slice box{.start = origin, .extent = cell_shape};
  for_each_point(cells, [&](const Shape& cell) {
    for (size_t axis = 0; axis < axes; ++axis) {
      box.start[axis] = origin[axis] + (cell[axis] * cell_shape[axis]);
    }
    visit(cell, box);
  });
}

Shape slab_shape(Shape unit, const Shape& limit, size_t most_elements) {
  for (size_t axis = unit.size(); axis-- > 0;) {
    const int64_t needed = std::max<int64_t>(1, (limit[axis] + unit[axis] - 1) / unit[axis]);
    const int64_t allowed = static_cast<int64_t>(most_elements) / element_count(unit);
    unit[axis] *= std::clamp<int64_t>(allowed, 1, needed);
    if (allowed < needed) {
      break;
    }
  }
  return unit;
}

void for_each_slab(const Slice& box, size_t most_elements,
                   const std::function<void(const Slice&)>& visit) {
  const Shape slab = slab_shape(Shape(box.extent.size(), 1), box.extent, most_elements);
  for_each_cell(box, box.start, slab,
                [&](const Shape&, const Slice& cell) { visit(overlap(cell, box)); });
}

void for_each_run(const Slice& source, const Slice& destination,
                  const std::function<void(const Run&)>& visit) {
  const Slice both = overlap(source, destination);
  // A run takes in the last axis, and goes on outwards for as long as it spans both boxes.
  size_t outer_axes = both.extent.size();
  size_t length = 1;
  while (outer_axes > 0) {
    const int64_t extent = both.extent[--outer_axes];
    length *= static_cast<size_t>(extent);
    if (extent != source.extent[outer_axes] || extent != destination.extent[outer_axes]) {
      break;
    }
  }
  Shape point = both.start;
  for (bool more = true; more; more = advance(point, both, outer_axes)) {
    visit({offset_in(source, point), offset_in(destination, point), length});
  }
}

size_t copy_overlap(const Slice& from, std::span<const std::byte> source, const Slice& to,
                    std::span<std::byte> destination, DType dtype) {
  const size_t size = size_of(dtype);
  size_t copied = 0;
  for_each_run(from, to, [&](const Run& run) {
    std::memcpy(&destination[run.destination * size], &source[run.source * size],
                run.length * size);
    copied += run.length;
  });
  return copied;
}

}  // namespace trainer::sdk
