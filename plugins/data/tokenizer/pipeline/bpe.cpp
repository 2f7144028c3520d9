#include "pipeline/bpe.h"

#include <format>
#include <string>
#include <utility>

#include <trainer/api/log.h>

#include "unicode.h"

namespace trainer::data::tokenizing {

BpeModel::BpeModel(const nlohmann::json& description, ModelTables tables, bool byte_level)
    : Model(description, tables, byte_level),
      merges_(tables.merged, vocabulary()),
      ignore_merges_(member_or(description, "ignore_merges", false)),
      fuse_unknown_(member_or(description, "fuse_unk", false)),
      unknown_(vocabulary().find(member_or<std::string>(description, "unk_token", ""))) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::optional<TokenId> id = fallback_token_of(static_cast<char>(byte));
    fallback_is_inert_ = fallback_is_inert_ && id && !merges_.involve(*id);
  }
  if (!byte_level && !ignore_merges_) {
    joined_.emplace();
    for (size_t left = 0; left < tables.merged.size(); left += 2) {
      joined_->add(last_character(tables.merged[left]).code,
                   first_character(tables.merged[left + 1]).code);
    }
  }
}

bool BpeModel::separates(char32_t left, char32_t right) const {
  return joined_ && !joined_->has(left, right) &&
         (fallback_is_inert_ || (token_of(left) && token_of(right)));
}

void BpeModel::append(std::string_view piece, std::vector<TokenId>& tokens) const {
  if (!joined_) {
    append_cached(piece, tokens);
    return;
  }
  // Such a model gets whole documents as pieces. Words that recur are found where no merge reaches.
  const auto is_boundary = [this](char32_t left, char32_t right) { return separates(left, right); };
  split_where(piece, is_boundary, [&](std::string_view word) { append_cached(word, tokens); });
}

void BpeModel::append_word(std::string_view word, std::vector<TokenId>& tokens) const {
  if (const std::optional<TokenId> whole =
          ignore_merges_ ? vocabulary().find(word) : std::nullopt) {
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
      const std::string bytes = is_byte_level() ? bytes_spelled_by(text) : std::string(text);
      log::warning(std::format(
          "the tokenizer has no token for some of the text, first at a byte 0x{:02X}; that is left "
          "out, as the library `tokenizers` leaves it out",
          static_cast<unsigned char>(bytes[0])));
    }
  }
  settle();
}

}  // namespace trainer::data::tokenizing
