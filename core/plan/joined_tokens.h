// The tokens of a micro-batch without padding, before they are written into its tables.
#pragma once

#include <cstdint>
#include <vector>

namespace trainer {

struct Token {
  int64_t id = 0;
  int64_t target = 0;
  int64_t position = 0;
  /// Counts the documents of the micro-batch.
  int64_t document = 0;
  // Its sequence's key and number, its index there, and its segment id there.
  int64_t key = 0;
  int64_t number = -1;
  int64_t offset = 0;
  int64_t segment = -1;
  float weight = 0;
};

using Tokens = std::vector<Token>;

}  // namespace trainer
