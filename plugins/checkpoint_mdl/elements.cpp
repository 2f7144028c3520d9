#include "elements.h"

#include <algorithm>
#include <cstring>
#include <format>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/io/checksum.h>

#include "lz4_chunk.h"

namespace trainer::mdl {
namespace {

using Bytes = std::span<std::byte>;

/// The size of one read from a dense array that has no checksums.
constexpr size_t bytes_at_once = size_t{1} << 20U;
/// HDF5's own limit.
constexpr uint64_t largest_chunk = uint64_t{1} << 32U;

/// Whether its extents can be multiplied without overflow.
bool is_countable(const Shape& shape) {
  constexpr size_t most_axes = 32;
  double product = 1;
  for (const int64_t extent : shape) {
    product *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  return shape.size() <= most_axes && product < 0x1p56 &&
         std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; });
}

bool fits(uint64_t offset, uint64_t size, uint64_t file_size) {
  return offset <= file_size && size <= file_size - offset;
}

bool has_cells(const Shape& shape, const Shape& cell, size_t count) {
  return cell.size() == shape.size() && is_countable(cell) && element_count(cell) > 0 &&
         std::cmp_equal(element_count(sdk::grid_of(shape, cell).extent), count);
}

void check_dense(const PlacedArray& placed, uint64_t file_size) {
  const Shape& shape = placed.array->shape;
  const Storage& storage = *placed.storage;
  if (!fits(storage.offset, sdk::size_of(*placed.array), file_size)) {
    sdk::damaged(placed.where(), "it lies past the end of the file");
  }
  if (!storage.checksums.empty() &&
      (!has_cells(shape, storage.cell, storage.checksums.size()) ||
       storage.cell !=
           sdk::slab_shape(Shape(shape.size(), 1), shape, element_count(storage.cell)))) {
    sdk::damaged(placed.where(), "its checksums do not cover it");
  }
}

void check_chunks(const PlacedArray& placed, uint64_t file_size) {
  const Storage& storage = *placed.storage;
  if (!has_cells(placed.array->shape, storage.cell, storage.chunks.size())) {
    sdk::damaged(placed.where(), "its chunks do not cover it");
  }
  const uint64_t size = sdk::size_of(Slice::whole(storage.cell), placed.array->dtype);
  for (const Storage::Chunk& chunk : storage.chunks) {
    if (!fits(chunk.offset, chunk.size, file_size)) {
      sdk::damaged(placed.where(), "a chunk lies past the end of the file");
    }
    if (size > largest_chunk ||
        (chunk.is_lz4 ? size > most_lz4_growth * chunk.size : size != chunk.size)) {
      sdk::damaged(placed.where(),
                   std::format("a chunk of {} bytes cannot hold {}", chunk.size, size));
    }
  }
}

void read_cell(const PlacedArray& placed, const Slice& cell, size_t index, Bytes elements) {
  const StoredArray& array = *placed.array;
  const Storage& storage = *placed.storage;
  if (storage.kind == Storage::Kind::dense) {
    const size_t before = sdk::offset_in(Slice::whole(array.shape), cell.start);
    placed.file->read_at(storage.offset + (before * size_of(array.dtype)), elements);
    if (!storage.checksums.empty() && sdk::crc32c(elements) != storage.checksums[index]) {
      sdk::damaged(
          placed.where(),
          std::format("the elements from {} on do not match their checksum", describe(cell.start)));
    }
  } else if (const Storage::Chunk& chunk = storage.chunks[index]; chunk.is_lz4) {
    decode_lz4_chunk(placed.file->read_at(chunk.offset, chunk.size), elements, placed.where());
  } else {
    placed.file->read_at(chunk.offset, elements);
  }
}

void queue_cells(const PlacedArray& placed, const ArrayRead& read, sdk::TaskPool& pool) {
  const Shape& shape = placed.array->shape;
  const DType dtype = placed.array->dtype;
  const Slice whole = Slice::whole(shape);
  const bool is_dense = placed.storage->kind == Storage::Kind::dense;
  const Shape cell_shape =
      is_dense && placed.storage->checksums.empty()
          ? sdk::slab_shape(Shape(shape.size(), 1), shape, bytes_at_once / size_of(dtype))
          : placed.storage->cell;
  const Slice grid = sdk::grid_of(shape, cell_shape);
  sdk::for_each_cell(
      read.slice, whole.start, cell_shape, [&](const Shape& place, const Slice& box) {
        const Slice cell = is_dense ? sdk::overlap(box, whole) : box;
        const size_t size = sdk::size_of(cell, dtype);
        pool.add(size, [&placed, &read, cell, size, dtype, index = sdk::offset_in(grid, place)] {
          const bool fits_in_place =
              sdk::overlap(cell, read.slice) == cell && sdk::is_one_run(cell, read.slice);
          const Bytes in_place =
              fits_in_place ? read.destination.subspan(
                                  sdk::offset_in(read.slice, cell.start) * size_of(dtype), size)
                            : Bytes();
          std::vector<std::byte> aside(in_place.empty() ? size : 0);
          read_cell(placed, cell, index, in_place.empty() ? aside : in_place);
          if (in_place.empty()) {
            sdk::copy_overlap(cell, aside, read.slice, read.destination, dtype);
          }
        });
      });
}

void read_strided(const PlacedArray& placed, const ArrayRead& read) {
  const sdk::MappedFile file(placed.file->path());
  const size_t size = size_of(placed.array->dtype);
  std::byte* next = read.destination.data();
  sdk::for_each_point(read.slice, [&](const Shape& point) {
    uint64_t offset = placed.storage->offset;
    for (size_t axis = 0; axis < point.size(); ++axis) {
      offset += size * point[axis] * placed.storage->strides[axis];
    }
    if (!fits(offset, size, file.size())) {
      sdk::damaged(placed.where(), "it lies past the end of the file");
    }
    next = std::ranges::copy(file.bytes().subspan(offset, size), next).out;
  });
}

}  // namespace

std::string PlacedArray::where() const {
  return std::format("{} ({})", file->path().string(), key_of(with_other_root(array->path)));
}

uint64_t PlacedArray::check(uint64_t file_size) const {
  if (!is_countable(array->shape)) {
    sdk::damaged(where(), "its shape is impossible");
  }
  const uint64_t size = sdk::size_of(*array);
  if (size == 0 || storage->kind == Storage::Kind::constant) {
    return size;
  }
  if (storage->kind == Storage::Kind::strided) {
    return size > file_size ? size : 0;
  }
  (storage->kind == Storage::Kind::dense ? check_dense : check_chunks)(*this, file_size);
  return 0;
}

void PlacedArray::queue_read(const ArrayRead& read, sdk::TaskPool& pool) const {
  if (read.destination.empty()) {
    return;
  }
  if (storage->kind == Storage::Kind::constant) {
    const std::string& element = storage->element;
    for (size_t offset = 0; offset < read.destination.size(); offset += element.size()) {
      std::memcpy(&read.destination[offset], element.data(), element.size());
    }
  } else if (storage->kind == Storage::Kind::strided) {
    pool.add(0, [this, &read] { read_strided(*this, read); });
  } else {
    queue_cells(*this, read, pool);
  }
}

}  // namespace trainer::mdl
