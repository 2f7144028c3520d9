#include "unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace trainer::data::tokenizing {
namespace {

bool is_within(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

int combining_class_of(utf8proc_int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

/// Whether the form leaves it alone unless a later character joins it.
bool is_settled(char32_t code, NormalForm form) {
  return code < (form.composes && !form.is_compatible ? 0x300 : 0xA0) ||
         (code >= 0x4E00 && code <= 0x9FFF);
}

/// `tokenizers` normalizes by Unicode 9. These ranges hold the marks and decompositions added
/// since.
constexpr std::array<std::pair<char32_t, char32_t>, 29> added_after_unicode_9{{
    {0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
    {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},   {0x1ABF, 0x1AFF},
    {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},
    {0xAB69, 0xAB69},   {0x105C0, 0x105FF}, {0x10780, 0x107BF}, {0x10D00, 0x10FFF},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E},
    {0x11800, 0x11AFF}, {0x11D00, 0x11FFF}, {0x16100, 0x1613F}, {0x16D40, 0x16D7F},
    {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E7FF}, {0x1F16C, 0x1F16C},
    {0x1FBF0, 0x1FBF9},
}};

/// Whether normalization neither changes it nor reaches across it.
bool is_barrier(char32_t code) {
  const auto* range = std::ranges::lower_bound(added_after_unicode_9, code, {},
                                               &std::pair<char32_t, char32_t>::second);
  return code == Character::stray || (range != added_after_unicode_9.end() && code >= range->first);
}

void append_normalized(std::string_view run, NormalForm form, std::vector<utf8proc_int32_t>& codes,
                       std::string& out) {
  constexpr size_t most_parts = 18;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (form.composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (form.is_compatible ? UTF8PROC_COMPAT : 0));
  codes.clear();
  while (!run.empty()) {
    const Character character = first_character(run);
    std::array<utf8proc_int32_t, most_parts> parts{};
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code),
                                               parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    run.remove_prefix(character.size);
  }
  // The library's own ordering of marks takes quadratic time.
  for (auto mark = codes.begin(); mark != codes.end();) {
    const auto end = std::ranges::find(mark, codes.end(), 0, combining_class_of);
    if (end - mark > 1) {
      std::ranges::stable_sort(mark, end, {}, combining_class_of);
    }
    mark = end == mark ? end + 1 : end;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  for (const utf8proc_int32_t code : codes) {
    out += utf8_of(code);
  }
}

}  // namespace

Character multibyte_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     std::ssize(text), &code);
  return size > 0 ? Character{static_cast<char32_t>(code), static_cast<size_t>(size)} : Character{};
}

Character last_character(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(4, text.size()); ++size) {
    const Character character = first_character(text.substr(text.size() - size));
    if (character.code != Character::stray && character.size == size) {
      return character;
    }
  }
  return {};
}

size_t size_of_first_grapheme(std::string_view text) {
  Character previous = first_character(text);
  size_t size = previous.size;
  for (utf8proc_int32_t state = 0; size < text.size(); size += previous.size) {
    const Character next = first_character(text.substr(size));
    if (previous.code == Character::stray || next.code == Character::stray ||
        utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(previous.code),
                                         static_cast<utf8proc_int32_t>(next.code), &state)) {
      break;
    }
    previous = next;
  }
  return size;
}

std::optional<char32_t> only_character(std::string_view text) {
  if (text.empty() || first_character(text).size != text.size()) {
    return std::nullopt;
  }
  return first_character(text).code;
}

std::string utf8_of(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

void append_lowercase(char32_t code, std::string& out) {
  out += code == U'İ' ? "i\u0307" : utf8_of(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
}

std::string capitalized(std::string_view text) {
  std::string result;
  for (Character next; !text.empty(); text.remove_prefix(next.size)) {
    next = first_character(text);
    if (next.code == Character::stray) {
      result += text.front();
    } else if (result.empty()) {
      result = utf8_of(utf8proc_totitle(static_cast<utf8proc_int32_t>(next.code)));
    } else {
      append_lowercase(next.code, result);
    }
  }
  return result;
}

bool is_white_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         is_within(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code) {
  return is_within(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_mark(char32_t code) {
  return is_within(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_number(char32_t code) {
  return is_within(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_punctuation(char32_t code) {
  return is_within(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

std::string normalized(std::string_view text, NormalForm form) {
  std::string result;
  result.reserve(text.size());
  std::vector<utf8proc_int32_t> codes;
  size_t copied = 0;
  size_t starter = 0;
  for (size_t at = 0; at < text.size();) {
    const Character character = first_character(text.substr(at));
    if (is_settled(character.code, form) || is_barrier(character.code)) {
      starter = is_settled(character.code, form) ? at : at + character.size;
      at += character.size;
      continue;
    }
    const std::string_view rest = without_leading(text.substr(at), [form](char32_t code) {
      return !is_settled(code, form) && !is_barrier(code);
    });
    at = text.size() - rest.size();
    result += text.substr(copied, starter - copied);
    append_normalized(text.substr(starter, at - starter), form, codes, result);
    copied = starter = at;
  }
  return result += text.substr(copied);
}

}  // namespace trainer::data::tokenizing
