// Text files as people save them, turned into UTF-8 with LF line ends and no byte-order mark.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace trainer::sdk {

/// A pseudo-encoding: UTF-8 in which invalid bytes are kept instead of refused.
constexpr const char* raw_bytes = "bytes";

/// `name` as TextCleaner takes it, or nothing if it is neither `raw_bytes` nor known to iconv.
std::optional<std::string> find_encoding(std::string_view name);

/// Whether CRLF and CR become LF.
enum class LineEnds { plain, kept };

/// Cleans a file that comes in blocks. A byte-order mark of UTF-8 or UTF-16 overrules `encoding`.
class TextCleaner {
 public:
  explicit TextCleaner(std::string source, std::string encoding = "utf-8",
                       std::string remedy = "save it as UTF-8",
                       LineEnds line_ends = LineEnds::plain)
      : source_(std::move(source)),
        encoding_(std::move(encoding)),
        remedy_(std::move(remedy)),
        line_ends_(line_ends) {}

  /// Returns whole characters. Throws a Refusal with the source, the line and the remedy for a NUL
  /// and for bytes that are not in the encoding.
  std::string clean(std::string_view block, bool is_last);

 private:
  void begin(std::string_view first_block);
  /// Moves what it can from `undecoded_` to `text`. False if it stops at invalid bytes.
  bool decode(std::string& text, bool is_last);
  [[noreturn]] void refuse(size_t line, std::string_view cause) const;

  std::string source_;
  std::string encoding_;
  std::string remedy_;
  LineEnds line_ends_;
  bool is_first_ = true;
  /// An `iconv_t`. UTF-8 needs none.
  std::shared_ptr<void> converter_;
  /// The beginning of a character that the next block completes.
  std::string undecoded_;
  bool ends_in_return_ = false;
  size_t lines_before_ = 0;
};

/// The clean form of a whole file in UTF-8 or marked UTF-16, or nothing if it is clean already.
std::optional<std::string> normalize_text(std::string_view bytes, std::string_view source);

struct Character {
  uint32_t code = 0;
  /// In bytes; 0 if they are not UTF-8.
  size_t length = 0;
};

/// `text` is not empty.
Character first_character(std::string_view text);

/// The length of `bytes` without a last UTF-8 character that later bytes could complete.
size_t whole_characters(std::string_view bytes);

/// The offset of the first byte that is not part of a well-formed UTF-8 character.
std::optional<size_t> find_invalid_utf8(std::string_view text);

/// The line, counted from 1, that holds the byte at `offset`.
size_t line_at(std::string_view text, size_t offset);

}  // namespace trainer::sdk
