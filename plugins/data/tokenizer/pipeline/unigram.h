// SentencePiece's unigram model, which gives a piece the tokens whose scores have the largest sum.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "pipeline/model.h"

namespace trainer::data::tokenizing {

class UnigramModel final : public Model {
 public:
  UnigramModel(const nlohmann::json& description, ModelTables tables, bool byte_level);

  void append(std::string_view piece, std::vector<TokenId>& tokens) const override {
    append_cached(piece, tokens);
  }
  void append_rest(std::string_view rest, std::vector<TokenId>& tokens) const override;
  bool separates(char32_t left, char32_t right) const override;
  size_t count() const override { return scores_.size(); }

 private:
  static constexpr uint32_t nothing = UINT32_MAX;
  /// Of a trie, in a hash table. A node is known by the slot of the edge that leads to it.
  struct Edge {
    uint32_t from = nothing;
    char byte = 0;
    TokenId token = nothing;
  };
  /// The last token of the best way to an offset.
  struct Arrival {
    double score = 0;
    uint32_t size = 0;
    TokenId token = nothing;
  };

  void build_trie();
  uint32_t slot_of(uint32_t from, char byte) const;
  void append_word(std::string_view word, std::vector<TokenId>& tokens) const override {
    append_best(word, 0, tokens);
  }
  void append_best(std::string_view text, double first_score, std::vector<TokenId>& tokens) const;
  void append_unknown(std::string_view text, std::vector<TokenId>& tokens) const;

  std::vector<double> scores_;
  double unknown_score_ = 0;
  std::optional<TokenId> unknown_;
  std::vector<Edge> edges_;
  /// Absent if no cut is safe within a piece.
  std::optional<JoinedPairs> joined_;
};

}  // namespace trainer::data::tokenizing
