// What the readers of files tell about a record, and what they get for it.
#pragma once

#include <cstdint>
#include <vector>

#include "text_tokenizer.h"

namespace trainer::data {

/// What a record's file says about it.
struct RecordOrigin {
  /// `data.format` is "chat".
  bool must_be_chat = false;
  /// Every value is a string, as in CSV, so lists and numbers are still to be parsed.
  bool has_only_strings = false;
};

/// A record, or what a piece has of a text.
struct Encoded {
  /// `trained` is empty for a text.
  Example example;
  int64_t line = 0;
  bool begins_document = true;
  bool is_chat = false;
  /// For another RecordKind than `sequences`. `example` is then their first answered sequence.
  std::vector<DataRecord> records;
};

}  // namespace trainer::data
