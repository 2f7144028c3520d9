#include <trainer/sdk/checkpoint/rearranged.h>

#include <algorithm>
#include <array>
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

int64_t start_of(const TensorMapping::End& end, size_t axis) {
  return end.start.empty() ? 0 : end.start[axis];
}

/// The indices from the slowest in memory to the fastest.
std::vector<size_t> indices_of(const TensorMapping::End& end) {
  std::vector<size_t> indices;
  for (const std::vector<size_t>& merged : end.axes) {
    indices.insert(indices.end(), merged.begin(), merged.end());
  }
  return indices;
}

/// Sets the indices that an axis merges, from a position along it.
void split_position(const TensorMapping& mapping, size_t axis, int64_t position, Shape& indices) {
  position -= start_of(mapping.to, axis);
  const std::vector<size_t>& merged = mapping.to.axes[axis];
  for (size_t place = merged.size(); place-- > 0;) {
    indices[merged[place]] = position % mapping.extents[merged[place]];
    position /= mapping.extents[merged[place]];
  }
}

Shape source_point(const TensorMapping& mapping, const Shape& indices) {
  Shape point(mapping.from.axes.size());
  for (size_t axis = 0; axis < point.size(); ++axis) {
    for (const size_t index : mapping.from.axes[axis]) {
      point[axis] = (point[axis] * mapping.extents[index]) + indices[index];
    }
    point[axis] += start_of(mapping.from, axis);
  }
  return point;
}

/// A box of the source that holds all the elements of `box`.
Slice source_box(const TensorMapping& mapping, const Slice& box) {
  Shape least(mapping.extents.size());
  Shape most(mapping.extents.size());
  for (size_t axis = 0; axis < box.start.size(); ++axis) {
    split_position(mapping, axis, box.start[axis], least);
    split_position(mapping, axis, box.start[axis] + box.extent[axis] - 1, most);
    bool wraps = false;
    for (const size_t index : mapping.to.axes[axis]) {
      if (wraps) {
        least[index] = 0;
        most[index] = mapping.extents[index] - 1;
      }
      wraps = wraps || least[index] != most[index];
    }
  }
  Slice bounds{.start = source_point(mapping, least), .extent = source_point(mapping, most)};
  for (size_t axis = 0; axis < bounds.start.size(); ++axis) {
    bounds.extent[axis] += 1 - bounds.start[axis];
  }
  return bounds;
}

/// An element's place in the source's memory is a sum with one term for each axis of the view. This
/// gives the sums over some axes, in C order and relative to the first.
std::vector<int64_t> source_offsets(const TensorMapping& mapping, const Slice& box,
                                    const Slice& source, size_t first_axis, size_t end_axis) {
  Shape strides(mapping.extents.size());
  int64_t axis_stride = 1;
  for (size_t axis = mapping.from.axes.size(); axis-- > 0; axis_stride *= source.extent[axis]) {
    const std::vector<size_t>& merged = mapping.from.axes[axis];
    int64_t stride = axis_stride;
    for (size_t place = merged.size(); place-- > 0; stride *= mapping.extents[merged[place]]) {
      strides[merged[place]] = stride;
    }
  }
  std::vector<int64_t> offsets{0};
  Shape indices(mapping.extents.size());
  for (size_t axis = first_axis; axis < end_axis; ++axis) {
    std::vector<int64_t> terms(box.extent[axis]);
    for (int64_t position = 0; position < box.extent[axis]; ++position) {
      split_position(mapping, axis, box.start[axis] + position, indices);
      for (const size_t index : mapping.to.axes[axis]) {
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

std::vector<std::byte> in_order_of(const TensorMapping& mapping, const Slice& box,
                                   const Slice& source, std::span<const std::byte> elements,
                                   DType dtype) {
  const size_t axes = box.start.size();
  Shape corner(mapping.extents.size());
  for (size_t axis = 0; axis < axes; ++axis) {
    split_position(mapping, axis, box.start[axis], corner);
  }
  const size_t size = size_of(dtype);
  const auto gather_elements = size == 1   ? gather<1>
                               : size == 2 ? gather<2>
                               : size == 4 ? gather<4>
                                           : gather<8>;
  std::vector<std::byte> ordered(size_of(box, dtype));
  const size_t row_axes = std::min<size_t>(axes, 1);
  gather_elements(&elements[offset_in(source, source_point(mapping, corner)) * size],
                  source_offsets(mapping, box, source, 0, row_axes),
                  source_offsets(mapping, box, source, row_axes, axes), ordered.data());
  return ordered;
}

std::vector<std::byte> converted(std::span<const std::byte> elements, DType from, DType to,
                                 const TensorMapping& mapping) {
  const size_t count = elements.size() / size_of(from);
  std::vector<std::byte> result(count * size_of(to));
  std::array<double, 1024> block{};
  for (size_t done = 0; done < count; done += block.size()) {
    const std::span values(block.data(), std::min(block.size(), count - done));
    const auto before = elements.subspan(done * size_of(from), values.size() * size_of(from));
    const auto after = std::span(result).subspan(done * size_of(to), values.size() * size_of(to));
    decode(from, before, values);
    std::ranges::for_each(values, [&](double& value) { value *= mapping.scale; });
    encode(values, to, after);
    if (!all_finite(to, after) && all_finite(from, before)) {
      throw Error(std::format("{} holds a number that is too large for {}; choose a wider type",
                              describe(mapping.from.path), name_of(to)));
    }
  }
  return result;
}

}  // namespace

Slice TensorMapping::box_in(const End& end) const {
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

void Rearranged::add(StoredArray array, std::vector<TensorMapping> mappings) {
  if (mappings.size() > 1) {
    array.block = mappings.front().box_in(mappings.front().to).extent;
  }
  recipes_[array.path] = {.dtype = array.dtype, .mappings = std::move(mappings)};
  arrays_.push_back(std::move(array));
}

void Rearranged::add_copy(const StoredArray& stored, StatePath path, DType dtype) {
  TensorMapping mapping{.extents = stored.shape, .from = {stored.path}, .to = {path}};
  for (size_t axis = 0; axis < stored.shape.size(); ++axis) {
    mapping.from.axes.push_back({axis});
  }
  mapping.to.axes = mapping.from.axes;
  recipes_[path] = {.dtype = dtype, .mappings = {mapping}, .is_plain_copy = dtype == stored.dtype};
  arrays_.push_back({std::move(path), dtype, stored.shape, stored.block});
}

void Rearranged::add_number(StatePath path, DType dtype, double number) {
  recipes_[path] = {.dtype = dtype, .number = number};
  arrays_.push_back({std::move(path), dtype});
}

std::vector<std::byte> Rearranged::read_through(const TensorMapping& mapping, const Slice& box,
                                                DType dtype) {
  const DType stored = source_dtypes_.at(mapping.from.path);
  const Slice source = source_box(mapping, box);
  std::vector<std::byte> elements(size_of(source, stored));
  source_->read(mapping.from.path, source, elements);
  if (indices_of(mapping.from) != indices_of(mapping.to) ||
      element_count(source.extent) != element_count(box.extent)) {
    elements = in_order_of(mapping, box, source, elements, stored);
  }
  return stored == dtype && mapping.scale == 1 ? std::move(elements)
                                               : converted(elements, stored, dtype, mapping);
}

void Rearranged::read_all(std::span<const ArrayRead> reads) {
  std::vector<ArrayRead> plain;
  // Reads are sorted by source, so that a chunk which several need is still in the reader's cache.
  std::multimap<StatePath, std::pair<const ArrayRead*, const TensorMapping*>> mapped;
  for (const ArrayRead& read : reads) {
    const Recipe& recipe = recipes_.at(read.path);
    if (recipe.mappings.empty() && is_real(recipe.dtype)) {
      encode({&recipe.number, 1}, recipe.dtype, read.destination);
    } else if (recipe.mappings.empty()) {
      const auto integer = static_cast<int64_t>(recipe.number);  // Its low bytes come first.
      std::memcpy(read.destination.data(), &integer, read.destination.size());
    }
    for (const TensorMapping& mapping : recipe.mappings) {
      if (recipe.is_plain_copy) {
        plain.push_back({mapping.from.path, read.slice, read.destination});
      } else if (overlaps(read.slice, mapping.box_in(mapping.to))) {
        mapped.emplace(mapping.from.path, std::pair(&read, &mapping));
      }
    }
  }
  source_->read_all(plain);
  for (const auto& entry : mapped) {
    const ArrayRead& read = *entry.second.first;
    const TensorMapping& mapping = *entry.second.second;
    const DType dtype = recipes_.at(read.path).dtype;
    for_each_slab(overlap(read.slice, mapping.box_in(mapping.to)), slab_elements,
                  [&](const Slice& slab) {
                    copy_overlap(slab, read_through(mapping, slab, dtype), read.slice,
                                 read.destination, dtype);
                  });
  }
}

}  // namespace trainer::sdk
