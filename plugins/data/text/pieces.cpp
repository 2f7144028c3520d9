#include "text/pieces.h"

#include <format>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>

#include "readers/readers.h"
#include "text/text_stream.h"

namespace trainer::data {
namespace {

using TakePiece = std::function<void(RawPiece, uint64_t)>;

void read_text(const DataFile& file, const RecordEncoder& encoder, const TakePiece& take) {
  const TextTokenizer& tokenizer = encoder.tokenizer();
  TextStream stream(file);
  for (bool is_first = true; !stream.has_ended(); is_first = false) {
    // A closing token at the end of a file has to be in its last piece.
    Stretch stretch = stream.next(
        [&](std::string_view text) { return tokenizer.last_cut(tokenizer.without_closing(text)); });
    if (is_first && stretch.text.empty()) {
      return;
    }
    auto encode = [&encoder, text = std::move(stretch.text), is_first,
                   is_last = stream.has_ended()] {
      std::vector<Encoded> whole;
      whole.push_back(encoder.encode_text(text, is_first, is_last));
      return whole;
    };
    take({&file, is_first, std::move(encode)}, stream.bytes_read());
  }
}

std::vector<size_t> distinct_columns(std::span<const std::string> columns,
                                     const RecordEncoder& encoder) {
  std::vector<size_t> places = encoder.select_columns(columns);
  std::set<std::string_view> seen;
  for (const size_t place : places) {
    if (!seen.insert(columns[place]).second) {
      throw Refusal(
          std::format("two columns are called \"{}\"; rename or remove one", columns[place]));
    }
  }
  return places;
}

void read_records(const DataFile& file, const RecordEncoder& encoder, const TakePiece& take) {
  const RecordShapes shapes{[&](auto keys) { return encoder.knows_shape(keys); },
                            [&](auto columns) { return distinct_columns(columns, encoder); }};
  const RecordOrigin origin{.must_be_chat = file.format == Format::chat,
                            .has_only_strings = is_delimited(file.format)};
  const std::unique_ptr<RecordReader> reader = open_records(file, shapes);
  for (bool is_first = true; RecordBlock block = reader->next(); is_first = false) {
    auto encode = [&encoder, origin, block = std::exchange(block, {})] {
      std::vector<Encoded> records;
      block([&](Record record, int64_t line) {
        records.push_back(encoder.encode(std::move(record), origin));
        records.back().line = line;
      });
      return records;
    };
    take({&file, is_first, std::move(encode)}, reader->bytes_read());
  }
}

}  // namespace

void read_pieces(const DataFile& file, const RecordEncoder& encoder, const TakePiece& take) {
  (file.format == Format::text ? read_text : read_records)(file, encoder, take);
}

}  // namespace trainer::data
