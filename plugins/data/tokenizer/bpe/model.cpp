#include "bpe/model.h"

#include <algorithm>
#include <format>
#include <functional>
#include <utility>

#include <trainer/api/log.h>

#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

constexpr int joinable_bits = 20;

size_t hash_of_neighbours(char32_t left, char32_t right) {
  return (((uint64_t{left} << 21) | right) * 0x9E3779B97F4A7C15) >> (64 - joinable_bits);
}

/// One line of the processor's cache.
struct alignas(64) CachedWord {
  uint32_t model = 0;
  uint8_t size = 0;
  uint8_t count = 0;
  std::array<char, 26> text{};
  std::array<TokenId, 8> tokens{};
};

/// A word has one place in its thread's cache, and evicts the one that was there.
CachedWord& cache_entry_for(std::string_view word) {
  constexpr size_t entries = 1 << 16;
  thread_local std::vector<CachedWord> cache(entries);
  return cache[std::hash<std::string_view>{}(word) % entries];
}

uint32_t next_model_serial() {
  static std::atomic<uint32_t> last;
  return ++last;
}

}  // namespace

BpeModel::BpeModel(const nlohmann::json& description, BpeTables tables, bool byte_level)
    : vocabulary_(std::move(tables.spellings), std::move(tables.ids)),
      merges_(tables.merged, vocabulary_),
      byte_level_(byte_level),
      ignore_merges_(member_or(description, "ignore_merges", false)),
      fuse_unknown_(member_or(description, "fuse_unk", false)),
      unknown_(vocabulary_.find(member_or<std::string>(description, "unk_token", ""))),
      serial_(next_model_serial()) {
  for (char32_t code = 0; code < first_characters_.size(); ++code) {
    first_characters_[code] = vocabulary_.find(utf8_of(code));
  }
  const bool falls_back = member_or(description, "byte_fallback", false);
  for (size_t byte = 0; byte < fallback_bytes_.size(); ++byte) {
    const std::optional<TokenId> id =
        falls_back ? vocabulary_.find(std::format("<0x{:02X}>", byte)) : std::nullopt;
    fallback_bytes_[byte] = id;
    fallback_is_inert_ = fallback_is_inert_ && id && !merges_.involve(*id);
  }
  if (!byte_level_ && !ignore_merges_) {
    joinable_.resize(size_t{1} << joinable_bits);
    for (size_t left = 0; left < tables.merged.size(); left += 2) {
      joinable_[hash_of_neighbours(last_character(tables.merged[left]).code,
                                   first_character(tables.merged[left + 1]).code)] = true;
    }
  }
}

std::optional<TokenId> BpeModel::token_of(char32_t code) const {
  if (code < first_characters_.size()) {
    return first_characters_[code];
  }
  return code == Character::stray ? std::nullopt : vocabulary_.find(utf8_of(code));
}

std::optional<char> BpeModel::fallback_byte_of(TokenId id) const {
  if (!vocabulary_.spelling_of(id).starts_with("<0x")) {
    return std::nullopt;
  }
  const size_t byte =
      std::ranges::find(fallback_bytes_, std::optional(id)) - fallback_bytes_.begin();
  return byte < fallback_bytes_.size() ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

bool BpeModel::separates(char32_t left, char32_t right) const {
  return !joinable_.empty() && !joinable_[hash_of_neighbours(left, right)] &&
         (fallback_is_inert_ || (token_of(left) && token_of(right)));
}

void BpeModel::append(std::string_view piece, std::vector<TokenId>& tokens) const {
  if (joinable_.empty()) {
    append_cached(piece, tokens);
    return;
  }
  // Such a model gets whole documents as pieces. Words that recur are found where no merge reaches.
  const auto is_boundary = [this](char32_t left, char32_t right) { return separates(left, right); };
  split_where(piece, is_boundary, [&](std::string_view word) { append_cached(word, tokens); });
}

void BpeModel::append_cached(std::string_view word, std::vector<TokenId>& tokens) const {
  CachedWord& entry = cache_entry_for(word);
  if (entry.model == serial_ && std::string_view(entry.text.data(), entry.size) == word) {
    std::copy_n(entry.tokens.begin(), entry.count, std::back_inserter(tokens));
    return;
  }
  const size_t first = tokens.size();
  append_word(word, tokens);
  const size_t count = tokens.size() - first;
  if (word.size() <= entry.text.size() && count <= entry.tokens.size()) {
    entry = {serial_, static_cast<uint8_t>(word.size()), static_cast<uint8_t>(count)};
    std::ranges::copy(word, entry.text.begin());
    std::copy_n(tokens.data() + first, count, entry.tokens.begin());
  }
}

void BpeModel::append_word(std::string_view word, std::vector<TokenId>& tokens) const {
  std::string spelled;
  if (byte_level_) {
    spell_bytes(word, spelled);
    word = spelled;
  }
  if (const std::optional<TokenId> whole = ignore_merges_ ? vocabulary_.find(word) : std::nullopt) {
    tokens.push_back(*whole);
    return;
  }
  const size_t first = tokens.size();
  append_characters(word, tokens);
  merges_.apply(tokens, first);
}

void BpeModel::append_characters(std::string_view spelling, std::vector<TokenId>& tokens) const {
  bool owes_unknown = false;
  const auto settle = [&] {
    if (std::exchange(owes_unknown, false)) {
      tokens.push_back(*unknown_);
    }
  };
  while (!spelling.empty()) {
    const Character character = first_character(spelling);
    const std::string_view text = spelling.substr(0, character.size);
    spelling.remove_prefix(character.size);
    if (const std::optional<TokenId> id = token_of(character.code)) {
      settle();
      tokens.push_back(*id);
    } else if (append_fallback(text, tokens)) {
      continue;
    } else if (unknown_) {
      if (!fuse_unknown_) {
        settle();
      }
      owes_unknown = true;
    } else if (!has_dropped_.test_and_set()) {
      const std::string bytes = byte_level_ ? bytes_spelled_by(text) : std::string(text);
      log::warning(std::format(
          "the tokenizer has no token for some of the text, first at a byte 0x{:02X}; that is left "
          "out, as the library `tokenizers` leaves it out",
          static_cast<unsigned char>(bytes[0])));
    }
  }
  settle();
}

bool BpeModel::append_fallback(std::string_view character, std::vector<TokenId>& tokens) const {
  const auto token_of_byte = [this](char byte) {
    return fallback_bytes_[static_cast<unsigned char>(byte)];
  };
  if (!std::ranges::all_of(character, [&](char byte) { return token_of_byte(byte).has_value(); })) {
    return false;
  }
  for (const char byte : character) {
    tokens.push_back(*token_of_byte(byte));
  }
  return true;
}

}  // namespace trainer::data::tokenizing
