// Stretches of raw files that can be tokenized independently.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "files/formats.h"
#include "text/records.h"

namespace trainer::data {

/// A part of a text, or whole lines of records.
struct TextPiece {
  const DataFile* file = nullptr;
  std::string text;
  int64_t first_line = 1;
  bool is_first = false;
  bool is_last = false;
};

/// Throws a Refusal that names the file and the line of a bad record.
std::vector<Encoded> encode_piece(const TextPiece& piece, const RecordEncoder& encoder);

/// Where to end a piece, given the whole characters read so far; 0 if more must be read first.
size_t end_of_piece(std::string_view text, Format format, const TextTokenizer& tokenizer);

}  // namespace trainer::data
