// Text files as people save them, turned into UTF-8 with LF line ends and no byte-order mark.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <trainer/api/export.h>

namespace trainer::sdk {

/// The clean form of `bytes`, or nothing if they are in it already, so that a mapped file need not
/// be copied. Reads UTF-8 and UTF-16 of either byte order, with LF, CRLF or CR. Stray bytes in
/// UTF-8 are kept. Throws a Refusal that names `source` for what is plainly not text.
TRAINER_API std::optional<std::string> normalize_text(std::string_view bytes,
                                                      std::string_view source);

/// The offset of the first byte that is not part of a well-formed UTF-8 character.
TRAINER_API std::optional<size_t> find_invalid_utf8(std::string_view text);

/// The line, counted from 1, that holds the byte at `offset`.
TRAINER_API size_t line_at(std::string_view text, size_t offset);

}  // namespace trainer::sdk
