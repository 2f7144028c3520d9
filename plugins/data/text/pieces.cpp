#include "text/pieces.h"

#include <format>
#include <ranges>

#include <trainer/api/error.h>

#include "text/records.h"

namespace trainer::data {
namespace {

std::vector<TokenId> encode_text(std::string_view text, bool opens, bool closes,
                                 const TextTokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  if (opens) {
    tokens.assign(tokenizer.opening().begin(), tokenizer.opening().end());
  }
  tokenizer.append(text, opens ? TextTokenizer::Place::start : TextTokenizer::Place::after_cut,
                   tokens);
  if (closes && tokenizer.closing()) {
    tokens.push_back(*tokenizer.closing());
  }
  return tokens;
}

Encoded encode_record(const Record& record, Format format, const TextTokenizer& tokenizer) {
  if (const auto* chat = std::get_if<Chat>(&record)) {
    return {.example = tokenizer.conversation(*chat), .is_chat = true};
  }
  if (format == Format::chat) {
    throw Refusal(R"(the record has no "messages", which data.format = "chat" asks for)");
  }
  if (const auto* pair = std::get_if<Completion>(&record)) {
    return {.example = tokenizer.completion(pair->prompt, pair->completion)};
  }
  const auto& text = std::get<std::string>(record);
  return text.empty() ? Encoded{} : Encoded{.example = {encode_text(text, true, true, tokenizer)}};
}

std::vector<Encoded> encode_records(const TextPiece& piece, const TextTokenizer& tokenizer) {
  std::vector<Encoded> records;
  int64_t number = piece.first_line - 1;
  for (const auto letters : std::views::split(piece.text, '\n')) {
    const std::string_view line(letters.begin(), letters.end());
    ++number;
    if (line.find_first_not_of(" \t") == std::string_view::npos) {
      continue;
    }
    try {
      records.push_back(encode_record(parse_record(line), piece.file->format, tokenizer));
      records.back().line = number;
    } catch (const Refusal& refusal) {
      throw Refusal(std::format("{}:{}: {}", piece.file->path.string(), number, refusal.what()));
    }
  }
  return records;
}

}  // namespace

std::vector<Encoded> encode_piece(const TextPiece& piece, const TextTokenizer& tokenizer) {
  if (piece.file->format != Format::text) {
    return encode_records(piece, tokenizer);
  }
  std::vector<Encoded> whole;
  if (!piece.is_first || !piece.text.empty()) {
    // Byte tokens join their files as they are, so it makes no difference how a text is divided.
    const bool closes = piece.is_last && !tokenizer.files().empty();
    whole.push_back({.example = {encode_text(piece.text, piece.is_first, closes, tokenizer)},
                     .begins_document = piece.is_first});
  }
  return whole;
}

size_t end_of_piece(std::string_view text, Format format, const TextTokenizer& tokenizer) {
  return format == Format::text ? tokenizer.last_cut(text) : text.rfind('\n') + 1;
}

}  // namespace trainer::data
