#include <trainer/sdk/checkpoint/rearranged.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/finite.h>

namespace trainer::sdk {
namespace {

constexpr size_t slab_elements = size_t{32} << 20U;

int64_t start_of(const Link::End& end, size_t axis) {
  return end.start.empty() ? 0 : end.start[axis];
}

/// Sets the indices that an axis merges, from a position along it.
void split_position(const Link& link, size_t axis, int64_t position, Shape& indices) {
  position -= start_of(link.to, axis);
  const std::vector<size_t>& merged = link.to.axes[axis];
  for (size_t place = merged.size(); place-- > 0;) {
    indices[merged[place]] = position % link.extents[merged[place]];
    position /= link.extents[merged[place]];
  }
}

Shape source_point(const Link& link, const Shape& indices) {
  Shape point(link.from.axes.size());
  for (size_t axis = 0; axis < point.size(); ++axis) {
    for (const size_t index : link.from.axes[axis]) {
      point[axis] = (point[axis] * link.extents[index]) + indices[index];
    }
    point[axis] += start_of(link.from, axis);
  }
  return point;
}

/// A box of the source that holds all the elements of `box`.
Slice source_box(const Link& link, const Slice& box) {
  Shape least(link.extents.size());
  Shape most(link.extents.size());
  for (size_t axis = 0; axis < box.start.size(); ++axis) {
    split_position(link, axis, box.start[axis], least);
    split_position(link, axis, box.start[axis] + box.extent[axis] - 1, most);
    bool wraps = false;
    for (const size_t index : link.to.axes[axis]) {
      if (wraps) {
        least[index] = 0;
        most[index] = link.extents[index] - 1;
      }
      wraps = wraps || least[index] != most[index];
    }
  }
  Slice bounds{.start = source_point(link, least), .extent = source_point(link, most)};
  for (size_t axis = 0; axis < bounds.start.size(); ++axis) {
    bounds.extent[axis] += 1 - bounds.start[axis];
  }
  return bounds;
}

/// An element's place in the source's memory is a sum with one term for each axis of the view. This
/// gives the sums over some axes, in C order and relative to the first.
std::vector<int64_t> source_offsets(const Link& link, const Slice& box, const Slice& source,
                                    size_t first_axis, size_t end_axis) {
  Shape strides(link.extents.size());
  int64_t axis_stride = 1;
  for (size_t axis = link.from.axes.size(); axis-- > 0; axis_stride *= source.extent[axis]) {
    const std::vector<size_t>& merged = link.from.axes[axis];
    int64_t stride = axis_stride;
    for (size_t place = merged.size(); place-- > 0; stride *= link.extents[merged[place]]) {
      strides[merged[place]] = stride;
    }
  }
  std::vector<int64_t> offsets{0};
  Shape indices(link.extents.size());
  for (size_t axis = first_axis; axis < end_axis; ++axis) {
    std::vector<int64_t> terms(box.extent[axis]);
    for (int64_t position = 0; position < box.extent[axis]; ++position) {
      split_position(link, axis, box.start[axis] + position, indices);
      for (const size_t index : link.to.axes[axis]) {
        terms[position] += indices[index] * strides[index];
      }
    }
    std::vector<int64_t> longer;
    longer.reserve(offsets.size() * terms.size());
    for (const int64_t offset : offsets) {
      for (const int64_t term : terms) {
        longer.push_back(offset + term - terms.front());
      }
    }
    offsets = std::move(longer);
  }
  return offsets;
}

/// A few rows at a time, so that a transposition uses all of each cache line.
template <size_t size>
void gather(const std::byte* first, std::span<const int64_t> rows, std::span<const int64_t> columns,
            std::byte* destination) {
  constexpr size_t rows_at_once = 8;
  for (size_t top = 0; top < rows.size(); top += rows_at_once) {
    const size_t bottom = std::min(rows.size(), top + rows_at_once);
    for (size_t column = 0; column < columns.size(); ++column) {
      for (size_t row = top; row < bottom; ++row) {
        std::memcpy(destination + (((row * columns.size()) + column) * size),
                    first + ((rows[row] + columns[column]) * int64_t{size}), size);
      }
    }
  }
}

std::vector<std::byte> in_order_of(const Link& link, const Slice& box, const Slice& source,
                                   std::span<const std::byte> elements, DType dtype) {
  const size_t axes = box.start.size();
  Shape corner(link.extents.size());
  for (size_t axis = 0; axis < axes; ++axis) {
    split_position(link, axis, box.start[axis], corner);
  }
  const size_t size = size_of(dtype);
  const auto gather_elements = size == 1   ? gather<1>
                               : size == 2 ? gather<2>
                               : size == 4 ? gather<4>
                                           : gather<8>;
  std::vector<std::byte> ordered(size_of(box, dtype));
  const size_t row_axes = std::min<size_t>(axes, 1);
  gather_elements(&elements[offset_in(source, source_point(link, corner)) * size],
                  source_offsets(link, box, source, 0, row_axes),
                  source_offsets(link, box, source, row_axes, axes), ordered.data());
  return ordered;
}

std::vector<std::byte> converted(std::span<const std::byte> elements, DType from, DType to,
                                 const Link& link) {
  const size_t count = elements.size() / size_of(from);
  std::vector<std::byte> result(count * size_of(to));
  std::array<double, 1024> block{};
  for (size_t done = 0; done < count; done += block.size()) {
    const std::span values(block.data(), std::min(block.size(), count - done));
    const auto before = elements.subspan(done * size_of(from), values.size() * size_of(from));
    const auto after = std::span(result).subspan(done * size_of(to), values.size() * size_of(to));
    decode(from, before, values);
    std::ranges::for_each(values, [&](double& value) { value *= link.scale; });
    encode(values, to, after);
    if (!all_finite(to, after) && all_finite(from, before)) {
      throw Error(std::format("{} holds a number that is too large for {}; choose a wider type",
                              describe(link.from.path), name_of(to)));
    }
  }
  return result;
}

}  // namespace

Slice Link::box_in(const End& end) const {
  Slice box;
  for (size_t axis = 0; axis < end.axes.size(); ++axis) {
    box.start.push_back(start_of(end, axis));
    box.extent.push_back(1);
    for (const size_t index : end.axes[axis]) {
      box.extent.back() *= extents[index];
    }
  }
  return box;
}

Rearranged::Rearranged(CheckpointReader& source)
    : source_(&source), scalars_(source.scalars()), facts_(source.facts()) {
  for (const StoredArray& array : source.arrays()) {
    source_dtypes_[array.path] = array.dtype;
  }
}

void Rearranged::add(StoredArray array, std::vector<Link> links) {
  if (links.size() > 1) {
    array.block = links.front().box_in(links.front().to).extent;
  }
  recipes_[array.path] = {.dtype = array.dtype, .links = std::move(links)};
  arrays_.push_back(std::move(array));
}

void Rearranged::add_copy(const StoredArray& stored, StatePath path, DType dtype) {
  Link link{.extents = stored.shape, .from = {stored.path}, .to = {path}};
  for (size_t axis = 0; axis < stored.shape.size(); ++axis) {
    link.from.axes.push_back({axis});
  }
  link.to.axes = link.from.axes;
  recipes_[path] = {.dtype = dtype, .links = {link}, .is_plain_copy = dtype == stored.dtype};
  arrays_.push_back({std::move(path), dtype, stored.shape, stored.block});
}

void Rearranged::add_number(StatePath path, DType dtype, double number) {
  recipes_[path] = {.dtype = dtype, .number = number};
  arrays_.push_back({std::move(path), dtype});
}

std::vector<std::byte> Rearranged::read_through(const Link& link, const Slice& box, DType dtype) {
  const DType stored = source_dtypes_.at(link.from.path);
  const Slice source = source_box(link, box);
  std::vector<std::byte> elements(size_of(source, stored));
  source_->read(link.from.path, source, elements);
  if (link.from.axes != link.to.axes || source.extent != box.extent) {
    elements = in_order_of(link, box, source, elements, stored);
  }
  return stored == dtype && link.scale == 1 ? std::move(elements)
                                            : converted(elements, stored, dtype, link);
}

void Rearranged::read_all(std::span<const ArrayRead> reads) {
  std::vector<ArrayRead> plain;
  // Reads are sorted by source, so that a chunk which several need is still in the reader's cache.
  std::multimap<StatePath, std::pair<const ArrayRead*, const Link*>> linked;
  for (const ArrayRead& read : reads) {
    const Recipe& recipe = recipes_.at(read.path);
    if (recipe.links.empty() && is_real(recipe.dtype)) {
      encode({&recipe.number, 1}, recipe.dtype, read.destination);
    } else if (recipe.links.empty()) {
      const auto integer = static_cast<int64_t>(recipe.number);  // Its low bytes come first.
      std::memcpy(read.destination.data(), &integer, read.destination.size());
    }
    for (const Link& link : recipe.links) {
      if (recipe.is_plain_copy) {
        plain.push_back({link.from.path, read.slice, read.destination});
      } else if (overlaps(read.slice, link.box_in(link.to))) {
        linked.emplace(link.from.path, std::pair(&read, &link));
      }
    }
  }
  source_->read_all(plain);
  for (const auto& entry : linked) {
    const ArrayRead& read = *entry.second.first;
    const Link& link = *entry.second.second;
    const DType dtype = recipes_.at(read.path).dtype;
    for_each_slab(overlap(read.slice, link.box_in(link.to)), slab_elements, [&](const Slice& slab) {
      copy_overlap(slab, read_through(link, slab, dtype), read.slice, read.destination, dtype);
    });
  }
}

}  // namespace trainer::sdk
