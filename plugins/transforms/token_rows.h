// Trains the rows of a few tokens in frozen embeddings or a frozen head, with no gradient of the
// other rows.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <trainer/api/tensor/model.h>

namespace trainer::transforms {

/// A weight with a row for each token, and the sites that use it: two if the head is tied.
struct TokenTable {
  Parameter* weight = nullptr;
  std::vector<std::pair<Block*, Site*>> uses;

  bool serves_as(SiteKind kind) const;
};

std::vector<TokenTable> token_tables(const ModelGraph& graph);

/// Adds a trained offset to each of those rows, as a low-rank addend, so the sites stay fused.
class TokenRows {
 public:
  TokenRows(ModelGraph& graph, const TokenTable& table, std::vector<int64_t> ids);
  TokenRows(const TokenRows&) = delete;
  TokenRows& operator=(const TokenRows&) = delete;

  /// [width, tokens]
  const Parameter& offsets() const { return *offsets_; }
  /// Call it once the model is allocated.
  void start();

 private:
  const Parameter* table_;
  std::vector<int64_t> ids_;
  Parameter* offsets_;
  /// The ids, counted from this worker's first row.
  at::Tensor local_ids_;
  /// Ones and zeros that take each token's change of logit to its place. This worker's part reaches
  /// only from its first such token to its last. It follows from the ids, so it is not in the
  /// state.
  Parameter placement_;
};

}  // namespace trainer::transforms
