// What a file holds, whichever generation of the format it is in.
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
  /// Empty for the checkpoint's own.
  std::string file;
  uint64_t offset = 0;
  /// In elements.
  Shape strides;
  /// The shape of a chunk, or of the piece that a checksum covers.
  Shape cell;
  // For each cell, in C order. A dense array may have no checksums.
  std::vector<Chunk> chunks;
  std::vector<uint32_t> checksums;
  std::string element;
};

struct Contents {
  std::vector<StoredArray> arrays;
  /// For each array.
  std::vector<Storage> storages;
  StateScalars scalars;
  CheckpointFacts facts;
  /// For the user, about what was not read.
  std::string warning;
};

void put_contents(std::string& bytes, const Contents& contents);
/// Its sizes and places are not checked yet.
Contents take_contents(sdk::ByteReader& bytes);

/// Exchanges the roots that Model Zoo has other names for, in either direction: `step` becomes
/// `global_step`.
StatePath with_other_root(StatePath path);
/// The keys of a stored path, joined by dots.
std::string key_of(const StatePath& stored_path);

/// Throws a Refusal, for what may be sound but is beyond this reader.
[[noreturn]] void unsupported(std::string_view where, std::string_view what);

}  // namespace trainer::mdl
