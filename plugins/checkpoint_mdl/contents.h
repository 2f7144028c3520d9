// What an .mdl file holds, whichever version of the format it is in.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/io/bytes.h>

namespace trainer::mdl {

/// Where the elements of an array lie.
struct Storage {
  enum class Kind : uint8_t {
    dense,     ///< In C order, from `offset`.
    strided,   ///< From `offset`, by `strides`.
    chunked,   ///< In `chunks`, which are padded at the array's edges.
    constant,  ///< Nowhere: each is `element`.
  };

  struct Chunk {
    uint64_t offset = 0;
    uint64_t size = 0;
    bool is_lz4 = false;
  };

  Kind kind = Kind::dense;
  /// The file that holds the elements; empty if that is the checkpoint itself.
  std::string file;
  uint64_t offset = 0;
  /// Counted in elements.
  Shape strides;
  /// The shape of a chunk, or of the piece that a checksum covers.
  Shape cell;
  // One for each cell, in C order. A dense array may have no checksums.
  std::vector<Chunk> chunks;
  std::vector<uint32_t> checksums;
  std::string element;
};

struct Contents {
  std::vector<StoredArray> arrays;
  /// One for each array.
  std::vector<Storage> storages;
  StateScalars scalars;
  CheckpointFacts facts;
  /// Tells the user what was not read.
  std::string warning;
};

void put_contents(std::string& bytes, const Contents& contents);
/// Parses the contents, without checking their sizes and offsets.
Contents take_contents(sdk::ByteReader& bytes);

/// Renames a root between our name and Model Zoo's, in either direction: `step` and `global_step`.
StatePath with_other_root(StatePath path);
/// The keys of a stored path, joined by dots.
std::string key_of(const StatePath& stored_path);

/// Throws a Refusal for a file that may be sound but that this reader cannot read.
[[noreturn]] void unsupported(std::string_view where, std::string_view what);

}  // namespace trainer::mdl
