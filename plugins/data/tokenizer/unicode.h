// Characters, their classes and their normalization, in UTF-8 that may hold stray bytes.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace trainer::data::tokenizing {

struct Character {
  /// The code of a byte that is part of no character.
  static constexpr char32_t stray = 0x110000;

  char32_t code = stray;
  size_t size = 1;
};

struct Neighbours {
  char32_t left;
  char32_t right;
};

Character multibyte_character(std::string_view text);

/// Neither takes an empty text.
inline Character first_character(std::string_view text) {
  const auto byte = static_cast<unsigned char>(text.front());
  return byte < 0x80 ? Character{byte, 1} : multibyte_character(text);
}
Character last_character(std::string_view text);

/// A stray byte is a grapheme of its own.
size_t size_of_first_grapheme(std::string_view text);

/// The character that `text` is, if it is one.
std::optional<char32_t> only_character(std::string_view text);

std::string utf8_of(char32_t code);

/// Without regard to its neighbours.
void append_lowercase(char32_t code, std::string& out);
/// The first character as a title has it, and the others in lower case.
std::string capitalized(std::string_view text);

/// Unicode's White_Space.
bool is_white_space(char32_t code);
bool is_letter(char32_t code);
bool is_mark(char32_t code);
bool is_number(char32_t code);
bool is_punctuation(char32_t code);

/// `text` without the characters at its start, or its end, that are `unwanted`.
template <class Predicate>
std::string_view without_leading(std::string_view text, const Predicate& unwanted) {
  while (!text.empty() && unwanted(first_character(text).code)) {
    text.remove_prefix(first_character(text).size);
  }
  return text;
}
template <class Predicate>
std::string_view without_trailing(std::string_view text, const Predicate& unwanted) {
  while (!text.empty() && unwanted(last_character(text).code)) {
    text.remove_suffix(last_character(text).size);
  }
  return text;
}

/// The last offset within `text` whose Neighbours `is_boundary` accepts; 0 if there is none.
template <class Predicate>
size_t last_boundary(std::string_view text, const Predicate& is_boundary) {
  char32_t right = Character::stray;
  while (!text.empty()) {
    const Character left = last_character(text);
    if (is_boundary(Neighbours{left.code, right})) {
      break;
    }
    right = left.code;
    text.remove_suffix(left.size);
  }
  return text.size();
}

/// Begins a piece between each two neighbours for which `is_boundary` holds.
template <class Predicate, class Take>
void split_where(std::string_view text, const Predicate& is_boundary, const Take& take) {
  size_t begin = 0;
  char32_t previous = 0;
  for (size_t at = 0; at < text.size();) {
    const Character character = first_character(text.substr(at));
    if (at > 0 && is_boundary(previous, character.code)) {
      take(text.substr(begin, at - begin));
      begin = at;
    }
    previous = character.code;
    at += character.size;
  }
  take(text.substr(begin));
}

struct NormalForm {
  /// NFC and NFKC.
  bool composes = false;
  /// NFKC and NFKD.
  bool is_compatible = false;
};
/// Stray bytes are kept.
std::string normalized(std::string_view text, NormalForm form);

}  // namespace trainer::data::tokenizing
