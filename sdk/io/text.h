// Text files as people save them, turned into UTF-8 with LF line ends and no byte-order mark.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <trainer/api/export.h>

namespace trainer::sdk {

/// The clean form of `bytes`, or nothing if they are in it already. Reads UTF-8 and UTF-16 of
/// either byte order, with LF, CRLF or CR. Stray bytes in UTF-8 are kept. Throws a Refusal that
/// names `source` for what is plainly not text.
TRAINER_API std::optional<std::string> normalize_text(std::string_view bytes,
                                                      std::string_view source);

/// The same for a file that comes in blocks, of which the first decides its encoding.
class TRAINER_API TextCleaner {
 public:
  explicit TextCleaner(std::string source) : source_(std::move(source)) {}

  std::string clean(std::string_view block, bool is_last);

 private:
  std::string source_;
  bool is_first_ = true;
  std::optional<std::endian> utf16_order_;
  /// The beginning of a UTF-16 character that the next block completes.
  std::string undecoded_;
  bool ends_in_return_ = false;
  size_t lines_before_ = 0;
};

struct Character {
  uint32_t code = 0;
  /// In bytes; 0 if they are not UTF-8.
  size_t length = 0;
};

/// `text` is not empty.
TRAINER_API Character first_character(std::string_view text);

/// The offset of the first byte that is not part of a well-formed UTF-8 character.
TRAINER_API std::optional<size_t> find_invalid_utf8(std::string_view text);

/// The line, counted from 1, that holds the byte at `offset`.
TRAINER_API size_t line_at(std::string_view text, size_t offset);

}  // namespace trainer::sdk
