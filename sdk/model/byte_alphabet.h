// The letters in which byte-level BPE spells its tokens.
#pragma once

#include <array>

namespace trainer::sdk {

/// A byte that prints stands for itself, and the others take the letters from U+0100 on.
inline constexpr std::array<char32_t, 256> byte_alphabet = [] {
  std::array<char32_t, 256> letters{};
  for (char32_t byte = 0, spare = letters.size(); byte < letters.size(); ++byte) {
    const bool prints = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
    letters[byte] = prints ? byte : spare++;
  }
  return letters;
}();

}  // namespace trainer::sdk
