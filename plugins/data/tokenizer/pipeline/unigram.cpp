#include "pipeline/unigram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <utility>

#include <trainer/api/error.h>

#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

constexpr size_t longest_unigram = 1024;
constexpr size_t most_trie_nodes = size_t{1} << 24;
constexpr uint32_t trie_root = UINT32_MAX - 1;
constexpr double unknown_penalty = 10;

/// SentencePiece's scores are 32-bit floats, give or take what reading them from JSON adds.
bool is_nearly_float(double score) {
  return std::abs(score) < 1e6 &&
         std::abs(score - static_cast<float>(score)) <= std::abs(score) * 1e-15;
}

}  // namespace

UnigramModel::UnigramModel(const nlohmann::json& description, ModelTables tables, bool byte_level)
    : Model(description, tables, byte_level), scores_(std::move(tables.scores)) {
  if (scores_.empty() || scores_.size() != vocabulary().size()) {
    throw Refusal("model.vocab is no list of tokens with their scores");
  }
  if (const nlohmann::json& id = member(description, "unk_id"); !id.is_null()) {
    if (id.get<uint64_t>() >= scores_.size()) {
      throw Refusal("model.unk_id is no id of model.vocab");
    }
    unknown_ = id.get<TokenId>();
  }
  unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
  build_trie();

  // With other scores, how a sum is rounded, and so which of two equal ways wins, depends on all
  // the text before it.
  if (!byte_level && std::ranges::all_of(scores_, is_nearly_float)) {
    joined_.emplace();
    for (TokenId id = 0; id < scores_.size(); ++id) {
      const auto note = [this](char32_t left, char32_t right) {
        joined_->add(left, right);
        return false;
      };
      split_where(vocabulary().spelling_of(id), note, [](std::string_view) {});
    }
  }
}

void UnigramModel::build_trie() {
  size_t bytes = 0;
  for (TokenId id = 0; id < scores_.size(); ++id) {
    const size_t size = vocabulary().spelling_of(id).size();
    bytes += size;
    if (size > longest_unigram || bytes > most_trie_nodes) {
      throw Refusal(std::format("the tokens of model.vocab may have {} bytes each, and {} in all",
                                longest_unigram, most_trie_nodes));
    }
  }
  // Tokens share their beginnings, so about a third of the slots are used.
  edges_.resize(std::bit_ceil(bytes + bytes / 8 + 1));
  for (TokenId id = 0; id < scores_.size(); ++id) {
    uint32_t node = trie_root;
    for (const char byte : vocabulary().spelling_of(id)) {
      const uint32_t slot = slot_of(node, byte);
      edges_[slot].from = std::exchange(node, slot);
      edges_[slot].byte = byte;
    }
    if (node != trie_root) {
      edges_[node].token = id;
    }
  }
}

uint32_t UnigramModel::slot_of(uint32_t from, char byte) const {
  const uint64_t key = (uint64_t{from} << 8) | static_cast<unsigned char>(byte);
  const size_t mask = edges_.size() - 1;
  for (size_t slot = ((key * 0x9E3779B97F4A7C15) >> 32) & mask;; slot = (slot + 1) & mask) {
    const Edge& edge = edges_[slot];
    if (edge.from == nothing || (edge.from == from && edge.byte == byte)) {
      return static_cast<uint32_t>(slot);
    }
  }
}

bool UnigramModel::separates(char32_t left, char32_t right) const {
  return joined_ && !joined_->has(left, right) && token_of(left) && token_of(right);
}

void UnigramModel::append_rest(std::string_view rest, std::vector<TokenId>& tokens) const {
  // Far into a piece the sum is so large that it rounds each score to its 32-bit float.
  constexpr double score_far_within = -(1 << 16);
  if (joined_) {
    append_best(rest, score_far_within, tokens);
  } else {
    append(rest, tokens);
  }
}

void UnigramModel::append_best(std::string_view text, double first_score,
                               std::vector<TokenId>& tokens) const {
  thread_local std::vector<Arrival> kept;
  std::vector<Arrival>& arrivals = kept;
  arrivals.assign(text.size() + 1, {first_score});
  for (size_t begin = 0; begin < text.size();) {
    // Of two equal ways the first is kept, which has the longer last token.
    const auto offer = [&, before = arrivals[begin].score](size_t size, TokenId token,
                                                           double score) {
      Arrival& arrival = arrivals[begin + size];
      if (arrival.size == 0 || before + score > arrival.score) {
        arrival = {before + score, static_cast<uint32_t>(size), token};
      }
    };
    const size_t character = first_character(text.substr(begin)).size;
    bool is_known = false;
    uint32_t node = trie_root;
    for (size_t size = 1; begin + size <= text.size(); ++size) {
      node = slot_of(node, text[begin + size - 1]);
      const Edge& edge = edges_[node];
      if (edge.from == nothing) {
        break;
      }
      if (edge.token != nothing) {
        offer(size, edge.token, scores_[edge.token]);
        is_known = is_known || size == character;
      }
    }
    if (!is_known) {
      offer(character, unknown_.value_or(nothing), unknown_score_);
    }
    begin += character;
  }

  const size_t first = tokens.size();
  for (size_t end = text.size(); end > 0;) {
    size_t begin = end;
    while (begin > 0 && arrivals[begin].token == unknown_.value_or(nothing)) {
      begin -= arrivals[begin].size;
    }
    if (begin == end) {
      tokens.push_back(arrivals[end].token);
      begin -= arrivals[end].size;
    } else {
      const size_t known = tokens.size();
      append_unknown(text.substr(begin, end - begin), tokens);
      std::reverse(tokens.begin() + known, tokens.end());
    }
    end = begin;
  }
  std::reverse(tokens.begin() + first, tokens.end());
}

/// A run of unknown characters is taken as one.
void UnigramModel::append_unknown(std::string_view text, std::vector<TokenId>& tokens) const {
  if (const std::optional<TokenId> id = vocabulary().find(text)) {
    tokens.push_back(*id);
  } else if (!append_fallback(text, tokens)) {
    if (!unknown_) {
      throw Refusal(std::format(
          "the tokenizer has no token for some of the text, first at a byte 0x{:02X}, and no "
          "unk_id; remove that text, or use another tokenizer",
          static_cast<unsigned char>(text[0])));
    }
    tokens.push_back(*unknown_);
  }
}

}  // namespace trainer::data::tokenizing
