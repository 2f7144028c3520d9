#include "pipeline/character_map.h"

#include <algorithm>

#include <trainer/sdk/io/bytes.h>

namespace trainer::data::tokenizing {

CharacterMap::CharacterMap(std::string_view bytes) {
  sdk::ByteReader reader(bytes, "precompiled_charsmap");
  sdk::ByteReader trie(reader.take(reader.fixed<uint32_t>()), reader.where());
  while (!trie.rest().empty()) {
    units_.push_back(trie.fixed<uint32_t>());
  }
  pool_ = reader.rest();
  for (size_t code = 0; code < keeps_.size(); ++code) {
    keeps_[code] = !match(utf8_of(code)).replacement;
  }
}

CharacterMap::Match CharacterMap::match(std::string_view text) const {
  const auto unit_at = [this](size_t node) { return node < units_.size() ? units_[node] : 0; };
  const auto offset_of = [](uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); };
  size_t node = offset_of(unit_at(0));
  for (const char byte : text) {
    const auto label = static_cast<unsigned char>(byte);
    node ^= label;
    const uint32_t unit = unit_at(node);
    if (label == 0 || (unit & 0x800000FF) != label) {
      return {};
    }
    node ^= offset_of(unit);
    if ((unit & 0x100) != 0) {
      const size_t start = std::min<size_t>(unit_at(node) & 0x7FFFFFFF, pool_.size());
      return {true, pool_.c_str() + start};
    }
  }
  return {true};
}

// As in `tokenizers`, a short grapheme is replaced as a whole, and any other by its characters.
std::string CharacterMap::apply(std::string_view text, size_t limit) const {
  constexpr size_t longest_whole = 5;
  const auto is_ascii = [](char byte) { return (byte & 0x80) == 0; };
  std::string result;
  result.reserve(text.size());
  while (!text.empty() && result.size() <= limit) {
    if (is_ascii(text[0]) && text[0] != '\r' && keeps_[text[0]] &&
        (text.size() == 1 || is_ascii(text[1]))) {
      result += text[0];
      text.remove_prefix(1);
      continue;
    }
    std::string_view grapheme = text.substr(0, size_of_first_grapheme(text));
    text.remove_prefix(grapheme.size());
    if (grapheme.size() <= longest_whole) {
      if (const std::optional<std::string_view> whole = match(grapheme).replacement) {
        result += *whole;
        continue;
      }
    }
    while (!grapheme.empty() && result.size() <= limit) {
      const std::string_view character = grapheme.substr(0, first_character(grapheme).size);
      result += match(character).replacement.value_or(character);
      grapheme.remove_prefix(character.size());
    }
  }
  return result;
}

std::optional<Neighbours> CharacterMap::across_cut(Neighbours neighbours) const {
  const std::string left = utf8_of(neighbours.left);
  const std::string right = utf8_of(neighbours.right);
  if (size_of_first_grapheme("a" + left) != 1 ||
      size_of_first_grapheme(left + right) != left.size() || match(left).replacement) {
    return std::nullopt;
  }
  // Nothing joins a line feed, whereas marks may join any other character.
  const Match found = match(right);
  const std::optional<char32_t> first = !found.touches ? neighbours.right
                                        : right == "\n"
                                            ? only_character(found.replacement.value_or(right))
                                            : std::nullopt;
  return first ? std::optional(Neighbours{neighbours.left, *first}) : std::nullopt;
}

}  // namespace trainer::data::tokenizing
