#include "pipeline/vocabulary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <utility>

#include "unicode.h"

#include <trainer/sdk/model/byte_alphabet.h>

namespace trainer::data::tokenizing {
namespace {

using sdk::byte_alphabet;

/// The byte of each letter; -1 for a character that is not of that alphabet.
constexpr std::array<int16_t, 0x180> bytes_of_letters = [] {
  std::array<int16_t, 0x180> bytes{};
  bytes.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) {
    bytes[byte_alphabet[byte]] = byte;
  }
  return bytes;
}();

uint32_t hash_of_spelling(std::string_view spelling) {
  return static_cast<uint32_t>(std::hash<std::string_view>{}(spelling));
}

}  // namespace

Vocabulary::Vocabulary(StringList spellings, std::vector<TokenId> ids)
    : spellings_(std::move(spellings)),
      ids_(std::move(ids)),
      slots_(std::bit_ceil(2 * ids_.size() + 1)),
      entry_of_id_(ids_.empty() ? 0 : std::ranges::max(ids_) + 1, vacant) {
  for (uint32_t entry = 0; entry < ids_.size(); ++entry) {
    const uint32_t hash = hash_of_spelling(spellings_[entry]);
    Slot& slot = slots_[slot_of(spellings_[entry], hash)];
    count_ += slot.entry == vacant ? 1 : 0;
    slot = {entry, hash};
    entry_of_id_[ids_[entry]] = entry;
  }
}

size_t Vocabulary::slot_of(std::string_view spelling, uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t index = hash & mask;; index = (index + 1) & mask) {
    const Slot& slot = slots_[index];
    if (slot.entry == vacant || (slot.hash == hash && spellings_[slot.entry] == spelling)) {
      return index;
    }
  }
}

std::optional<TokenId> Vocabulary::find(std::string_view spelling) const {
  const uint32_t entry = slots_[slot_of(spelling, hash_of_spelling(spelling))].entry;
  return entry == vacant ? std::nullopt : std::optional(ids_[entry]);
}

std::string_view Vocabulary::spelling_of(TokenId id) const {
  return id < size() && entry_of_id_[id] != vacant ? spellings_[entry_of_id_[id]] : "";
}

void spell_bytes(std::string_view bytes, std::string& spelling) {
  static const auto letters = [] {
    std::array<std::string, byte_alphabet.size()> all;
    std::ranges::transform(byte_alphabet, all.begin(), utf8_of);
    return all;
  }();
  spelling.clear();
  for (const char byte : bytes) {
    spelling += letters[static_cast<unsigned char>(byte)];
  }
}

std::string bytes_spelled_by(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const Character character = first_character(rest);
    const int byte =
        character.code < bytes_of_letters.size() ? bytes_of_letters[character.code] : -1;
    if (byte < 0) {
      return std::string(spelling);
    }
    bytes += static_cast<char>(byte);
    rest.remove_prefix(character.size);
  }
  return bytes;
}

}  // namespace trainer::data::tokenizing
