// An index of which documents of a shard go into which sequence.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "files/shard.h"
#include "rows/collection.h"

namespace trainer::data {

class RowIndex {
 public:
  /// Tokens of one document. All but the last are inputs, and all but the first targets.
  struct Piece {
    int64_t first = 0;
    int64_t size = 0;
  };
  struct Counts {
    int64_t rows = 0;
    int64_t documents = 0;
    int64_t inputs = 0;
    int64_t targets = 0;
    /// Examples that are longer than a sequence, and those of them whose beginning is kept.
    int64_t overlong = 0;
    int64_t cut = 0;
    int64_t dropped = 0;
    /// Documents with no target in what is left of them.
    int64_t left_out = 0;
  };

  /// Builds the index of the tokens [begin, end). An example belongs to the range that has its last
  /// token. Stored runs depend on the result.
  static std::string build(const Shard& shard, int64_t begin, int64_t end, const RowRules& rules,
                           const ExampleLimit& limit);

  explicit RowIndex(Blob blob);

  const Counts& counts() const { return counts_; }
  /// Throws Damage unless the pieces lie in `shard` and fit a sequence of this length.
  std::vector<Piece> pieces_of(int64_t row, const Shard& shard, int64_t length) const;

 private:
  Blob blob_;
  Counts counts_;
};

}  // namespace trainer::data
