#include "text/pieces.h"

#include <format>
#include <ranges>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>

namespace trainer::data {
namespace {

std::vector<Encoded> encode_records(const TextPiece& piece, const RecordEncoder& encoder) {
  std::vector<Encoded> records;
  int64_t number = piece.first_line - 1;
  for (const auto letters : std::views::split(piece.text, '\n')) {
    const std::string_view line(letters.begin(), letters.end());
    ++number;
    if (line.find_first_not_of(" \t") == std::string_view::npos) {
      continue;
    }
    try {
      records.push_back(
          encoder.encode(parse_record(line), {.must_be_chat = piece.file->format == Format::chat}));
      records.back().line = number;
    } catch (const Refusal& refusal) {
      throw Refusal(std::format("{}:{}: {}", piece.file->path.string(), number, refusal.what()));
    }
  }
  return records;
}

}  // namespace

std::vector<Encoded> encode_piece(const TextPiece& piece, const RecordEncoder& encoder) {
  if (piece.file->format != Format::text) {
    return encode_records(piece, encoder);
  }
  std::vector<Encoded> whole;
  if (!piece.is_first || !piece.text.empty()) {
    whole.push_back(encoder.encode_text(piece.text, piece.is_first, piece.is_last));
  }
  return whole;
}

size_t end_of_piece(std::string_view text, Format format, const TextTokenizer& tokenizer) {
  // A closing token at the end of a file has to be in its last piece.
  return format == Format::text ? tokenizer.last_cut(tokenizer.without_closing(text))
                                : text.rfind('\n') + 1;
}

}  // namespace trainer::data
