#include "pipeline/model.h"

#include <algorithm>
#include <atomic>
#include <format>
#include <functional>
#include <string>
#include <utility>

#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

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

Model::Model(const nlohmann::json& description, ModelTables& tables, bool byte_level)
    : vocabulary_(std::move(tables.spellings), std::move(tables.ids)),
      byte_level_(byte_level),
      serial_(next_model_serial()) {
  for (char32_t code = 0; code < first_characters_.size(); ++code) {
    first_characters_[code] = vocabulary_.find(utf8_of(code));
  }
  if (member_or(description, "byte_fallback", false)) {
    for (size_t byte = 0; byte < fallback_bytes_.size(); ++byte) {
      fallback_bytes_[byte] = vocabulary_.find(std::format("<0x{:02X}>", byte));
    }
  }
}

std::optional<TokenId> Model::token_of(char32_t code) const {
  if (code < first_characters_.size()) {
    return first_characters_[code];
  }
  return code == Character::stray ? std::nullopt : vocabulary_.find(utf8_of(code));
}

std::optional<char> Model::fallback_byte_of(TokenId id) const {
  if (!vocabulary_.spelling_of(id).starts_with("<0x")) {
    return std::nullopt;
  }
  const size_t byte =
      std::ranges::find(fallback_bytes_, std::optional(id)) - fallback_bytes_.begin();
  return byte < fallback_bytes_.size() ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

void Model::append_cached(std::string_view word, std::vector<TokenId>& tokens) const {
  CachedWord& entry = cache_entry_for(word);
  if (entry.model == serial_ && std::string_view(entry.text.data(), entry.size) == word) {
    std::copy_n(entry.tokens.begin(), entry.count, std::back_inserter(tokens));
    return;
  }
  const size_t first = tokens.size();
  std::string spelled;
  if (byte_level_) {
    spell_bytes(word, spelled);
  }
  append_word(byte_level_ ? spelled : word, tokens);
  const size_t count = tokens.size() - first;
  if (word.size() <= entry.text.size() && count <= entry.tokens.size()) {
    entry = {serial_, static_cast<uint8_t>(word.size()), static_cast<uint8_t>(count)};
    std::ranges::copy(word, entry.text.begin());
    std::copy_n(tokens.data() + first, count, entry.tokens.begin());
  }
}

bool Model::append_fallback(std::string_view text, std::vector<TokenId>& tokens) const {
  if (!std::ranges::all_of(text,
                           [this](char byte) { return fallback_token_of(byte).has_value(); })) {
    return false;
  }
  for (const char byte : text) {
    tokens.push_back(*fallback_token_of(byte));
  }
  return true;
}

}  // namespace trainer::data::tokenizing
