#include "pipeline/added_tokens.h"

#include <algorithm>

#include "pipeline/pattern.h"
#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

size_t edge_key(size_t node, char byte) {
  return node * 256 + static_cast<unsigned char>(byte);
}

bool touches_word(std::string_view before, std::string_view after) {
  static const Pattern word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return (!before.empty() && word.matches(last_character(before).code)) ||
         (!after.empty() && word.matches(first_character(after).code));
}

}  // namespace

void AddedTokenFinder::add(AddedToken token) {
  if (token.content.empty()) {
    return;  // A normalizer may leave nothing of it.
  }
  first_bytes_[static_cast<unsigned char>(token.content.front())] = true;
  size_t node = 0;
  for (const char byte : token.content) {
    node = edges_.try_emplace(edge_key(node, byte), endings_.size()).first->second;
    endings_.resize(edges_.size() + 1);
  }
  endings_[node] = tokens_.size();

  char32_t previous = Character::stray;
  for (std::string_view rest = token.content; !rest.empty();) {
    const Character character = first_character(rest);
    neighbours_.emplace(std::exchange(previous, character.code), character.code);
    rest.remove_prefix(character.size);
  }
  neighbours_.emplace(previous, Character::stray);
  tokens_.push_back(std::move(token));
}

const AddedToken* AddedTokenFinder::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  size_t node = 0;
  for (const char byte : text) {
    const auto edge = edges_.find(edge_key(node, byte));
    if (edge == edges_.end()) {
      break;
    }
    node = edge->second;
    if (endings_[node]) {
      longest = &tokens_[*endings_[node]];
    }
  }
  return longest;
}

void AddedTokenFinder::split(std::string_view text, Lead lead, std::vector<TokenId>& tokens,
                             const TextSink& take) const {
  size_t taken = 0;
  for (size_t at = 0; !tokens_.empty() && at < text.size();) {
    const AddedToken* token = first_bytes_[static_cast<unsigned char>(text[at])]
                                  ? longest_at_start(text.substr(at))
                                  : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t begin = std::exchange(at, at + token->content.size());
    if (token->single_word && touches_word(text.substr(0, begin), text.substr(at))) {
      continue;
    }
    std::string_view before = text.substr(taken, begin - std::min(begin, taken));
    if (token->strips_left) {
      before = without_trailing(before, is_white_space);
    }
    if (!before.empty()) {
      take(before, lead);
    }
    tokens.push_back(token->id);
    lead = Lead::later;
    taken =
        token->strips_right
            ? text.size() - without_leading(text.substr(std::max(at, taken)), is_white_space).size()
            : at;
  }
  if (taken < text.size()) {
    take(text.substr(taken), lead);
  }
}

bool AddedTokenFinder::may_touch(Neighbours neighbours) const {
  const auto [left, right] = neighbours;
  return neighbours_.contains({left, right}) || neighbours_.contains({left, Character::stray}) ||
         neighbours_.contains({Character::stray, right});
}

}  // namespace trainer::data::tokenizing
