// Zarr: an array as a regular grid of chunks in a store. A decoded chunk is in C order and has the
// full shape of a chunk, even where it overhangs the array.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/state.h>

#include "format_options.h"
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

  bool has(ByteCodec codec) const { return std::ranges::count(byte_codecs, codec) > 0; }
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
  bool is_zarr3 = true;
  DType dtype = DType::float32;
  Shape shape;
  Shape chunk_shape;
  Codecs codecs;
  char key_separator = '/';
  /// Whether a chunk that is missing holds zeros. Otherwise it is Damage.
  bool sparse = false;
  /// For messages: where its metadata is.
  std::string where;

  std::string chunk_key(const Shape& cell) const;
};

/// Reads and checks the array's metadata.
Array open(const StoreReader& store, const std::string& name, bool is_zarr3 = true);

/// An array as this variant is written: the elements, zstd if it is asked for, and in Zarr 3
/// crc32c.
Array to_write(std::string name, DType dtype, Shape shape, Shape chunk_shape,
               const Variant& variant);
void write_metadata(StoreWriter& store, const Array& array);

}  // namespace trainer::orbax::zarr
