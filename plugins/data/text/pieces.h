// Parts of raw files that can be tokenized independently.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "files/formats.h"
#include "text/records.h"

namespace trainer::data {

/// A part of a text, or some whole records.
struct RawPiece {
  const DataFile* file = nullptr;
  bool is_first = false;
  /// Runs on any thread. Throws a Refusal that names the file and the place of a bad record.
  std::function<std::vector<Encoded>()> encode;
};

/// Calls `take` for each piece of the file in turn, with the number of its bytes read so far.
void read_pieces(const DataFile& file, const RecordEncoder& encoder,
                 const std::function<void(RawPiece, uint64_t)>& take);

}  // namespace trainer::data
