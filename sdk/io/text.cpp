#include <trainer/sdk/io/text.h>

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <format>

#include <utf8proc.h>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

// Declared here because simdjson.h takes seconds to compile.
namespace simdjson {
bool validate_utf8(const char* bytes, size_t size) noexcept;
}

namespace trainer::sdk {
namespace {

constexpr std::string_view utf8_mark = "\uFEFF";

/// Null if iconv does not know the encoding.
std::shared_ptr<void> converter_from(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  return reinterpret_cast<intptr_t>(converter) == -1
             ? nullptr
             : std::shared_ptr<void>(converter, iconv_close);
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

std::optional<std::string> find_encoding(std::string_view name) {
  std::string known = lower_case(name);
  if (known == "utf8" || known == "utf-8-sig") {
    return "utf-8";
  }
  // Python's "latin-1" and "utf-16-le" have one dash more than iconv's names.
  if (const size_t dash = known.rfind('-'); dash != std::string::npos && !converter_from(known)) {
    known.erase(dash, 1);
  }
  // To iconv, the empty name means the locale's encoding, which differs from host to host.
  const bool is_known = known == raw_bytes || (!known.empty() && converter_from(known));
  return is_known ? std::optional(known) : std::nullopt;
}

void TextCleaner::begin(std::string_view first_block) {
  if (first_block.starts_with(utf8_mark)) {
    encoding_ = encoding_ == raw_bytes ? raw_bytes : "utf-8";
  } else if (first_block.starts_with("\xFE\xFF")) {
    encoding_ = "utf-16be";
  } else if (first_block.starts_with("\xFF\xFE") && !encoding_.starts_with("utf-32")) {
    encoding_ = "utf-16le";  // The mark of UTF-32 begins with the same bytes.
  } else if (!first_block.empty() &&
             (encoding_ == "utf-16" || encoding_ == "utf16" || encoding_ == "ucs-2")) {
    // iconv would assume an order, and the wrong one gives valid characters that mean nothing.
    refuse(1, "no byte-order mark tells UTF-16LE from UTF-16BE");
  }
  if (encoding_ != "utf-8" && encoding_ != raw_bytes) {
    converter_ = converter_from(encoding_);
    if (!converter_) {
      refuse(1, "this system cannot decode " + encoding_);
    }
  }
}

bool TextCleaner::decode(std::string& text, bool is_last) {
  if (!converter_) {
    text = std::move(undecoded_);
    undecoded_ = text.substr(is_last ? text.size() : whole_characters(text));
    text.resize(text.size() - undecoded_.size());
    const auto invalid = encoding_ == raw_bytes ? std::nullopt : find_invalid_utf8(text);
    text.resize(invalid.value_or(text.size()));
    return !invalid;
  }
  char* input = undecoded_.data();
  size_t left = undecoded_.size();
  const auto convert = [&](char** from) {
    std::array<char, 4096> buffer{};
    char* output = buffer.data();
    size_t room = buffer.size();
    const bool has_stopped = iconv(converter_.get(), from, &left, &output, &room) == SIZE_MAX;
    const int cause = has_stopped ? errno : 0;
    text.append(buffer.data(), output);
    return cause;
  };
  int cause = E2BIG;
  while (cause == E2BIG) {
    cause = convert(&input);
  }
  if (is_last) {
    convert(nullptr);  // Some decoders hold a letter back until they see whether an accent follows.
  }
  undecoded_.erase(0, undecoded_.size() - left);
  return cause == 0 || (cause == EINVAL && !is_last);
}

void TextCleaner::refuse(size_t line, std::string_view cause) const {
  throw Refusal(std::format("{}:{}: {}; {}", source_, line, cause, remedy_));
}

std::string TextCleaner::clean(std::string_view block, bool is_last) {
  const bool is_first = std::exchange(is_first_, false);
  if (is_first) {
    begin(block);
  }
  undecoded_ += block;
  std::string decoded;
  const bool is_valid = decode(decoded, is_last);
  block = decoded;
  while (is_first && block.starts_with(utf8_mark)) {
    block.remove_prefix(utf8_mark.size());
  }
  const bool keeps_returns = line_ends_ == LineEnds::kept;
  if (!keeps_returns && !block.empty() && std::exchange(ends_in_return_, block.ends_with('\r')) &&
      block.starts_with('\n')) {
    block.remove_prefix(1);
  }
  std::string text = keeps_returns ? std::string(block) : with_plain_line_ends(block);
  if (const size_t nul = text.find('\0'); nul != std::string::npos) {
    refuse(lines_before_ + line_at(text, nul),
           "this line has a NUL byte, so the file is binary, or UTF-16 without a byte-order mark");
  }
  lines_before_ += line_at(text, text.size()) - 1;
  if (!is_valid) {
    refuse(lines_before_ + 1, "this line is not text in " + encoding_);
  }
  return text;
}

std::optional<std::string> normalize_text(std::string_view bytes, std::string_view source) {
  std::string text = TextCleaner(std::string(source)).clean(bytes, true);
  return text == bytes ? std::nullopt : std::optional(std::move(text));
}

Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       std::ssize(text), &code);
  return length > 0 ? Character{static_cast<uint32_t>(code), static_cast<size_t>(length)}
                    : Character{};
}

size_t whole_characters(std::string_view bytes) {
  for (int tail = 1; tail < 4 && tail <= std::ssize(bytes); ++tail) {
    // The table has the length of the character that a byte begins, or 0 if it begins none.
    const auto length = utf8proc_utf8class[static_cast<unsigned char>(bytes.end()[-tail])];
    if (length > 0) {
      return length > tail ? bytes.size() - tail : bytes.size();
    }
  }
  return bytes.size();
}

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  if (simdjson::validate_utf8(text.data(), text.size())) {
    return std::nullopt;
  }
  size_t offset = 0;
  while (const size_t length = first_character(text.substr(offset)).length) {
    offset += length;
  }
  return offset;
}

size_t line_at(std::string_view text, size_t offset) {
  return 1 + static_cast<size_t>(std::ranges::count(text.substr(0, offset), '\n'));
}

}  // namespace trainer::sdk
