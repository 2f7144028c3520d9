#include <algorithm>
#include <utility>

#include <trainer/sdk/io/checksum.h>

#include "bytes.h"
#include "zarr.h"

namespace trainer::orbax::zarr {
namespace {

/// A reader has to check all of a chunk to trust any of it.
constexpr size_t chunk_size_goal = size_t{32} << 20U;
/// Smaller chunks go into the store's index, so that the scalars outlive damage to the data.
constexpr size_t small_chunk = 64;

size_t divide_up(size_t dividend, size_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

/// Chunks as equal as they can be, which keeps the padding of the last one small.
Shape chunk_shape_for(Shape shape, size_t bytes) {
  if (bytes == 0) {
    std::ranges::fill(shape, 1);
  } else if (!shape.empty()) {
    const size_t chunks = divide_up(bytes, chunk_size_goal);
    shape[0] = static_cast<int64_t>(divide_up(static_cast<size_t>(shape[0]), chunks));
  }
  return shape;
}

void write_chunk(StoreWriter& store, std::string key, std::span<const std::byte> elements,
                 size_t chunk_size) {
  if (chunk_size <= small_chunk) {
    std::string value(chunk_size, '\0');
    std::ranges::copy(elements, std::as_writable_bytes(std::span(value)).begin());
    put_fixed(value, sdk::crc32c(value));
    store.put(std::move(key), std::move(value));
    return;
  }
  store.begin_value(std::move(key));
  uint32_t crc = 0;
  for (size_t done = 0; done < elements.size(); done += piece_size) {
    const auto piece = elements.subspan(done, std::min(piece_size, elements.size() - done));
    crc = sdk::crc32c(piece, crc);
    store.append(piece);
  }
  std::string padding_and_crc(chunk_size - elements.size(), '\0');
  put_fixed(padding_and_crc, sdk::crc32c(padding_and_crc, crc));
  store.append(sdk::bytes_of(padding_and_crc));
}

}  // namespace

void write(StoreWriter& store, const std::string& name, DType dtype, const Shape& shape,
           std::span<const std::byte> elements) {
  const Array array{.name = name,
                    .dtype = dtype,
                    .shape = shape,
                    .chunk_shape = chunk_shape_for(shape, elements.size())};
  write_metadata(store, array);
  const size_t chunk_size = static_cast<size_t>(element_count(array.chunk_shape)) * size_of(dtype);
  Shape cell(shape.size(), 0);
  while (!elements.empty()) {
    const size_t size = std::min(chunk_size, elements.size());
    write_chunk(store, array.chunk_key(cell), elements.first(size), chunk_size);
    elements = elements.subspan(size);
    if (!cell.empty()) {
      ++cell[0];
    }
  }
}

}  // namespace trainer::orbax::zarr
