// The folder that `trainer data tokenize` writes.
#pragma once

#include <filesystem>
#include <optional>

#include "opening.h"

namespace trainer::data {

/// Writes shards, those of any validation split below them, and a copy of the tokenizer.
TokenWriter::Totals write_shards(const Selection& selection, const ReadingRules& reading,
                                 const TokenWriter::Request& request);

/// Finds that copy of the tokenizer, if the selection has such shards.
std::optional<std::filesystem::path> tokenizer_beside(const Selection& selection);

}  // namespace trainer::data
