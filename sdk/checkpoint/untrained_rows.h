// Finds the tokens that a model has never learned, by their rows in its embeddings or its head.
#pragma once

#include <cstdint>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

/// Tokens that training never met all get the same updates, so their rows end up nearly equal, and
/// the model cannot tell them apart. Returns those of `rows` that have such a twin in `table`.
std::vector<int64_t> untrained_rows(CheckpointReader& reader, const StoredArray& table,
                                    const std::vector<int64_t>& rows);

}  // namespace trainer::sdk
