// Reads records as an objective takes them, in TRL's shapes: as pairs, with labels, or as prompts.
#pragma once

#include <span>
#include <string>

#include "records/encode_record.h"

namespace trainer::data {

/// Whether a record with these keys is of `rules.kind`, or for `sequences` of any shape.
bool fits_rules(std::span<const std::string> keys, const ShapeRules& rules);

/// For keys that do not. Throws a Refusal that says which are needed.
[[noreturn]] void refuse_kind(std::span<const std::string> keys, const ShapeRules& rules);

/// As `encode_record`, for the other kinds than `sequences`.
Encoded encode_as_kind(Record record, RecordOrigin origin, const ShapeRules& rules,
                       const TextTokenizer& tokenizer, RecordNotes& notes);

}  // namespace trainer::data
