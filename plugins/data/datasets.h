#pragma once

#include <cstdint>
#include <memory>

#include <trainer/api/data.h>

#include "corpus.h"

namespace trainer::data {

/// The tokens [begin, end) of a corpus.
struct Excerpt {
  std::shared_ptr<const Corpus> corpus;
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Row r of an excerpt has the tokens from r * sequence_length, and as targets their successors.

/// Whole rows only. Throws a Refusal if there is none. With `shuffle` each epoch has its own order,
/// and each but the first also cuts its rows up to a row's length later.
std::unique_ptr<Dataset> training_rows(Excerpt excerpt, const DataSetup& setup, bool shuffle);

/// In order, with the last row padded. Throws a Refusal if there is no target.
std::unique_ptr<Dataset> evaluation_rows(Excerpt excerpt, const DataSetup& setup);

/// Endless, and uniform over the vocabulary.
std::unique_ptr<Dataset> synthetic_rows(const DataSetup& setup);

}  // namespace trainer::data
