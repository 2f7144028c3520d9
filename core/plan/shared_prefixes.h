// Finds the tokens that need not be computed, since an earlier document begins in the same way.
// Chats mostly begin with the same system prompt, and often with the same tools.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/joined_tokens.h"

namespace trainer {

/// As in RowCut. The tables are empty if no row is shared.
struct SharedRows {
  std::vector<int64_t> row_of_token;
  std::vector<int64_t> tokens_by_row;
  int64_t rows = 0;
  int64_t repeats = 0;
};

/// Only the tokens before a document's first target are shared. The repeats are a multiple of
/// `unit`, and none if they are too few to pay for the copies around attention.
SharedRows share_prefixes(const Tokens& tokens, int64_t unit);

}  // namespace trainer
