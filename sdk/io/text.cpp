#include <trainer/sdk/io/text.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <format>
#include <utility>

#include <trainer/api/error.h>

namespace trainer::sdk {
namespace {

constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";
constexpr uint32_t byte_order_mark = 0xFEFF;

uint32_t byte_at(std::string_view bytes, size_t offset) {
  return static_cast<unsigned char>(bytes[offset]);
}

uint32_t unit_at(std::string_view bytes, size_t offset, std::endian order) {
  const size_t high = order == std::endian::little ? 1 : 0;
  return (byte_at(bytes, offset + high) << 8U) | byte_at(bytes, offset + 1 - high);
}

void refuse_known_formats(std::string_view bytes, std::string_view source) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 8> signatures{{
      {"\x1F\x8B", "compressed with gzip; unpack it first"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first"},
      {"\xFD\x37zXZ", "compressed with xz; unpack it first"},
      {"PK\x03\x04", "a zip archive or an office document; unpack it or export it as plain text"},
      {"PAR1\x15", "a Parquet table; export its text first"},
      {"%PDF-", "a PDF document; export its text first"},
      {std::string_view("\xFF\xFE\0\0", 4), "in UTF-32; save it as UTF-8"},
      {std::string_view("\0\0\xFE\xFF", 4), "in UTF-32; save it as UTF-8"},
  }};
  const auto has_at = [&](size_t offset, std::string_view mark) {
    return bytes.size() > offset && bytes.substr(offset).starts_with(mark);
  };
  if (has_at(0, "BZh") && has_at(4, "1AY&SY")) {
    throw Refusal(std::format("{} is compressed with bzip2; unpack it first", source));
  }
  if (has_at(257, "ustar") && bytes.substr(0, 257).ends_with('\0')) {
    throw Refusal(std::format("{} is a tar archive; unpack it first", source));
  }
  for (const auto& [signature, remedy] : signatures) {
    if (bytes.starts_with(signature)) {
      throw Refusal(std::format("{} is {}", source, remedy));
    }
  }
}

// Without a mark, UTF-16 shows as NULs in one half of its units. So do 16-bit token ids, but those
// also fall on control characters, or are mostly large.
bool looks_like_utf16(std::string_view bytes, std::endian order) {
  const size_t units = std::min<size_t>(bytes.size() / 2, 4096);
  size_t latin = 0;
  for (size_t i = 0; i < units; ++i) {
    const uint32_t unit = unit_at(bytes, 2 * i, order);
    if (unit < ' ' && (unit < '\t' || unit > '\r')) {
      return false;
    }
    latin += unit <= 0xFF ? 1 : 0;
  }
  return bytes.size() % 2 == 0 && 4 * latin > 3 * units;
}

std::optional<std::endian> utf16_order(std::string_view bytes) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    if (bytes.size() >= 2 &&
        (unit_at(bytes, 0, order) == byte_order_mark || looks_like_utf16(bytes, order))) {
      return order;
    }
  }
  return std::nullopt;
}

void append_utf8(uint32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const uint32_t following = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  text += static_cast<char>((0xFF80U >> following) | (code >> (6 * following)));
  for (uint32_t i = following; i-- > 0;) {
    text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
  }
}

bool is_surrogate(uint32_t code) {
  return code >= 0xD800 && code <= 0xDFFF;
}

std::string decode_utf16(std::string_view bytes, std::endian order, std::string_view source,
                         size_t lines_before) {
  std::string text;
  text.reserve(bytes.size() / 2);
  size_t offset = 0;
  const auto broken = [&] {
    return Refusal(std::format("{} is in UTF-16, but cut short or damaged in line {}", source,
                               lines_before + line_at(text, text.size())));
  };
  const auto next_unit = [&] {
    if (offset + 2 > bytes.size()) {
      throw broken();
    }
    return unit_at(bytes, std::exchange(offset, offset + 2), order);
  };
  while (offset < bytes.size()) {
    uint32_t code = next_unit();
    if (is_surrogate(code)) {
      const uint32_t low = next_unit();
      if (code >= 0xDC00 || low < 0xDC00 || !is_surrogate(low)) {
        throw broken();
      }
      code = 0x10000 + ((code - 0xD800) << 10U) + (low - 0xDC00);
    }
    append_utf8(code, text);
  }
  return text;
}

std::string with_plain_line_ends(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t end = text.find('\r'); end != std::string_view::npos; end = text.find('\r')) {
    result += text.substr(0, end);
    text.remove_prefix(end + 1);
    if (!text.starts_with('\n')) {
      result += '\n';
    }
  }
  result += text;
  return result;
}

}  // namespace

std::string TextCleaner::clean(std::string_view block, bool is_last) {
  const bool is_first = std::exchange(is_first_, false);
  if (is_first) {
    refuse_known_formats(block, source_);
    utf16_order_ = utf16_order(block);
  }
  std::string decoded;
  if (utf16_order_) {
    undecoded_ += block;
    size_t whole = is_last ? undecoded_.size() : undecoded_.size() / 2 * 2;
    if (!is_last && whole > 0 && unit_at(undecoded_, whole - 2, *utf16_order_) >> 10U == 0x36) {
      whole -= 2;  // The first half of a surrogate pair.
    }
    block = decoded = decode_utf16(std::string_view(undecoded_).substr(0, whole), *utf16_order_,
                                   source_, lines_before_);
    undecoded_.erase(0, whole);
  }
  while (is_first && block.starts_with(utf8_mark)) {
    block.remove_prefix(utf8_mark.size());
  }
  if (!block.empty() && std::exchange(ends_in_return_, block.ends_with('\r')) &&
      block.starts_with('\n')) {
    block.remove_prefix(1);
  }
  std::string text = with_plain_line_ends(block);
  if (const size_t nul = text.find('\0'); nul != std::string::npos) {
    throw Refusal(std::format("{} is not text: line {} holds a NUL byte; give a file in UTF-8",
                              source_, lines_before_ + line_at(text, nul)));
  }
  lines_before_ += line_at(text, text.size()) - 1;
  return text;
}

std::optional<std::string> normalize_text(std::string_view bytes, std::string_view source) {
  std::string text = TextCleaner(std::string(source)).clean(bytes, true);
  return text == bytes ? std::nullopt : std::optional(std::move(text));
}

Character first_character(std::string_view text) {
  static constexpr std::array<uint32_t, 3> smallest{0x80, 0x800, 0x10000};
  const auto length = static_cast<size_t>(std::countl_one(static_cast<uint8_t>(text.front())));
  if (length == 0) {
    return {byte_at(text, 0), 1};
  }
  if (length < 2 || length > 4 || length > text.size()) {
    return {};
  }
  uint32_t code = byte_at(text, 0) & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte_at(text, i) & 0xC0U) != 0x80) {
      return {};
    }
    code = (code << 6U) | (byte_at(text, i) & 0x3FU);
  }
  const bool is_valid = code >= smallest.at(length - 2) && code <= 0x10FFFF && !is_surrogate(code);
  return is_valid ? Character{code, length} : Character{};
}

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    const size_t length =
        byte_at(text, offset) < 0x80 ? 1 : first_character(text.substr(offset)).length;
    if (length == 0) {
      return offset;
    }
    offset += length;
  }
  return std::nullopt;
}

size_t line_at(std::string_view text, size_t offset) {
  return 1 + static_cast<size_t>(std::ranges::count(text.substr(0, offset), '\n'));
}

}  // namespace trainer::sdk
