// The interfaces between opened files and the sequences of a run. A `Row` holds one sequence.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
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
  /// The tokens of each sequence, if all have as many.
  virtual std::optional<int64_t> common_length() const { return std::nullopt; }
  /// The tokens of one sequence, if they can be told without reading it.
  virtual std::optional<int64_t> tokens_in(int64_t /*index*/) const { return common_length(); }
  virtual std::string fingerprint() const = 0;
  /// Describes the data: "1200 tokens of a.txt".
  virtual std::string contents() const = 0;
  /// As in Dataset.
  virtual bool is_uneven() const { return true; }
  /// Only for files that were opened for another RecordKind than `sequences`.
  virtual DataRecord read_record(int64_t /*index*/) const {
    throw Error(contents() + " are no records");
  }
};

enum class Use { training, evaluation };

/// The words of `data.overlong`.
enum class Overlong { refuse, cut, drop };

/// An example's length is that of the sequence which holds it: all of its tokens but the last.
struct ExampleLimit {
  int64_t length = 0;
  Overlong overlong = Overlong::refuse;
  /// How far the user could raise `length`.
  int64_t context_length = 0;
};

/// The lengths of a collection's examples, as against some limit.
struct ExampleLengths {
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t longest = 0;
  int64_t longest_within = 0;
  int64_t overlong = 0;
  /// The first of those: its number among the examples, from 1, and its length.
  int64_t first_overlong = 0;
  int64_t first_overlong_length = 0;
};

struct RowRules {
  /// Texts are cut to this many tokens, and examples are packed to as many.
  int64_t length = 0;
  int64_t vocab_size = 0;
  bool packing = false;
  Cache* cache = nullptr;
  /// Hashes every byte of the files, for a fingerprint that would else come from a sample of them.
  /// Empty if a sample is to do.
  std::function<std::string()> digest_of_files;
  /// Gives the file and the line of the first example beyond a length. Empty for token files.
  std::function<std::string(int64_t)> locate_overlong;
};

/// Opened files. Their size is in tokens, or in samples if they cannot be split between tokens.
class Collection {
 public:
  virtual ~Collection() = default;

  virtual int64_t size() const = 0;
  virtual int64_t tokens() const = 0;
  /// The sequences of [begin, end). Throws a Refusal if there are none.
  virtual std::unique_ptr<Samples> samples(int64_t begin, int64_t end, Use use,
                                           const ExampleLimit& limit) const = 0;
  /// If it has examples, where the last of that many parts of them begins. A part has at least one.
  virtual std::optional<int64_t> start_of_last_examples(int64_t /*parts*/) const {
    return std::nullopt;
  }
  virtual ExampleLengths measure_examples(int64_t /*limit*/) const { return {}; }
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
