// Zarr: an array as a regular grid of chunks in a store. A decoded chunk is in C order and has the
// full shape of a chunk, even where it overhangs the array.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/state.h>

#include "store.h"

namespace trainer::orbax::zarr {

/// Checksums are taken in pieces of this size, each while it is in the processor's cache.
constexpr size_t piece_size = size_t{512} << 10U;

enum class ByteCodec { zstd, crc32c };

struct Sharding;

/// How a chunk became bytes.
struct Codecs {
  /// Null for the plain elements.
  std::shared_ptr<const Sharding> sharding;
  /// What was applied after that, in order.
  std::vector<ByteCodec> byte_codecs;
};

/// A chunk made of inner chunks, with an index of where each lies.
struct Sharding {
  Shape inner_shape;
  Codecs inner_codecs;
  bool index_has_crc = false;
  bool index_at_start = false;
};

struct Array {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  Shape chunk_shape;
  Codecs codecs;
  char key_separator = '/';
  /// Whether a chunk that is missing holds zeros. Otherwise it is Damage.
  bool sparse = false;

  std::string chunk_key(const Shape& cell) const;
};

/// Reads and checks the array's Zarr 3 metadata.
Array open(const StoreReader& store, const std::string& name);
/// For an array whose codecs are the plain elements and then crc32c.
void write_metadata(StoreWriter& store, const Array& array);

/// Fetches only the chunks that `slice` touches. The slice must lie within the array.
void read(const StoreReader& store, const Array& array, const Slice& slice,
          std::span<std::byte> destination);

}  // namespace trainer::orbax::zarr
