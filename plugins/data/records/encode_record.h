// Turns one record into tokens.
#pragma once

#include <cstdint>

#include "records/encoded.h"
#include "records/shapes.h"
#include "text_tokenizer.h"

namespace trainer::data {

/// What the user should hear of the records that were read.
struct RecordNotes {
  KeyNames unused_keys;
  /// The records that their own label or weight has left out.
  int64_t left_out = 0;
};

/// For what is left of a record once its values have been taken.
void note_unused_keys(const Record& record, RecordNotes& notes);

/// The result has no tokens for a record that is empty or left out. Throws a Refusal with the cause
/// alone.
Encoded encode_record(Record record, RecordOrigin origin, const ShapeRules& rules,
                      const TextTokenizer& tokenizer, RecordNotes& notes);

/// The tokens of a record's prompt, with those that open an answer if it is a chat.
std::vector<TokenId> encode_prompt(Record record, RecordOrigin origin, const ShapeRules& rules,
                                   const TextTokenizer& tokenizer, RecordNotes& notes);

}  // namespace trainer::data
