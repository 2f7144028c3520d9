#include "plan/shared_prefixes.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

namespace trainer {
namespace {

/// Each token that repeats another, with the first of its kind.
std::vector<std::pair<int64_t, int64_t>> find_repeats(const Tokens& tokens) {
  constexpr int64_t root = -1;
  std::map<std::array<int64_t, 4>, int64_t> trie;
  std::vector<std::pair<int64_t, int64_t>> repeats;
  int64_t parent = root;
  bool is_prefix = false;
  for (int64_t index = 0; index < std::ssize(tokens); ++index) {
    const Token& token = tokens[index];
    if (index == 0 || token.document != tokens[index - 1].document) {
      parent = root;
      is_prefix = token.number >= 0;
    }
    is_prefix = is_prefix && token.weight == 0;
    if (is_prefix) {
      parent =
          trie.try_emplace({parent, token.id, token.target, token.position}, index).first->second;
      if (parent != index) {
        repeats.emplace_back(index, parent);
      }
    }
  }
  return repeats;
}

}  // namespace

SharedRows share_prefixes(const Tokens& tokens, int64_t unit) {
  constexpr size_t most_tokens_for_a_repeat = 16;
  std::vector<std::pair<int64_t, int64_t>> repeats = find_repeats(tokens);
  repeats.resize(repeats.size() / unit * unit);
  if (repeats.size() * most_tokens_for_a_repeat < tokens.size()) {
    return {};
  }
  enum class Use { shared, alone, repeat };
  std::vector<Use> uses(tokens.size(), Use::alone);
  for (const auto& [repeat, first] : repeats) {
    uses[repeat] = Use::repeat;
    uses[first] = Use::shared;
  }
  SharedRows shared{.row_of_token = std::vector<int64_t>(tokens.size()),
                    .tokens_by_row = std::vector<int64_t>(tokens.size()),
                    .rows = std::ranges::count(uses, Use::shared),
                    .repeats = std::ssize(repeats)};
  std::iota(shared.tokens_by_row.begin(), shared.tokens_by_row.end(), 0);
  std::ranges::stable_sort(shared.tokens_by_row, {}, [&](int64_t token) { return uses[token]; });
  for (int64_t row = 0; const int64_t token : shared.tokens_by_row) {
    shared.row_of_token[token] = row++;
  }
  for (const auto& [repeat, first] : repeats) {
    shared.row_of_token[repeat] = shared.row_of_token[first];
  }
  return shared;
}

}  // namespace trainer
