// The interfaces between opened files and the sequences of a run. A `Row` holds one sequence.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <trainer/api/data.h>

#include "cache/cache.h"

namespace trainer::data {

/// A fixed list of sequences, in the files' order. Any number of threads may read at once.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual int64_t size() const = 0;
  /// Omits the padded last sequence of evaluation, so that subsets of the two uses fit together.
  virtual int64_t size_for_subsets() const { return size(); }
  /// Sequences that may be cut anywhere begin `shift` tokens later, modulo their length.
  virtual void read(int64_t index, uint64_t shift, const Row& row) const = 0;
  virtual std::string fingerprint() const = 0;
  /// Describes the data: "1200 tokens of a.txt".
  virtual std::string contents() const = 0;
  /// As in Dataset.
  virtual bool is_uneven() const { return true; }
};

enum class Use { training, evaluation };

struct RowRules {
  int64_t length = 0;
  int64_t vocab_size = 0;
  bool packing = false;
  Cache* cache = nullptr;
  /// Hashes every byte of the files, for a fingerprint that would else come from a sample of them.
  /// Empty if a sample is to do.
  std::function<std::string()> digest_of_files;
};

/// Opened files. Their size is in tokens, or in samples if they cannot be split between tokens.
class Collection {
 public:
  virtual ~Collection() = default;

  virtual int64_t size() const = 0;
  virtual int64_t tokens() const = 0;
  /// The sequences of [begin, end). Throws a Refusal if there are none.
  virtual std::unique_ptr<Samples> samples(int64_t begin, int64_t end, Use use) const = 0;
};

/// Pads the positions from `used` on.
inline void pad(const Row& row, size_t used) {
  for (size_t place = used; place < row.tokens.size(); ++place) {
    row.tokens[place] = row.targets[place] = row.segments[place] = 0;
    row.weights[place] = 0;
    row.positions[place] = static_cast<int64_t>(place);
  }
}

/// Marks the positions [begin, end) as the sequence's next document.
inline void mark_document(const Row& row, size_t begin, size_t end) {
  const int64_t segment = begin == 0 ? 1 : row.segments[begin - 1] + 1;
  for (size_t place = begin; place < end; ++place) {
    row.segments[place] = segment;
    row.positions[place] = static_cast<int64_t>(place - begin);
  }
}

}  // namespace trainer::data
