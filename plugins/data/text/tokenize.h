// Tokenizes files of text and of records.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "files/formats.h"
#include "text/records.h"

namespace trainer::data {

using TakeEncoded = std::function<void(const DataFile&, const Encoded&)>;

/// Gives `take` the tokens of raw files, in their order. It works on all cores, holds a few
/// megabytes for each, and shows its progress. Throws a Refusal for the first fault in the files,
/// of which an id of `vocab_size` or more is one. With `requires_end_token`, so is a completion or
/// a second text that the tokenizer has no token to end.
void tokenize(const std::vector<DataFile>& files, const RecordEncoder& encoder, int64_t vocab_size,
              bool requires_end_token, const TakeEncoded& take);

}  // namespace trainer::data
