// Opens data files as a Collection, from which sequences are cut. Raw text is tokenized on the way.
#pragma once

#include <memory>
#include <vector>

#include "rows/collection.h"
#include "selection.h"
#include "text/records.h"
#include "text_tokenizer.h"

namespace trainer::data {

/// The options that affect how files are read.
struct ReadingRules {
  const TextTokenizer* tokenizer = nullptr;
  const RecordEncoder* records = nullptr;
  /// The tokenizer fell back to bytes, although the model was trained with another.
  bool is_tokenizer_unknown = false;
  bool requires_end_token = true;
  bool hashes_whole_files = true;
};

/// `notes` are those of the RecordEncoder.
void log_notes(const std::vector<DataFile>& files, const std::string& notes);

/// `files` are some of those of `selection`.
std::unique_ptr<Collection> open_collection(const std::vector<DataFile>& files,
                                            const Selection& selection, const ReadingRules& reading,
                                            RowRules rules);

}  // namespace trainer::data
