// From the paths in an option to what can be cut into rows, or stored as shards.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rows/collection.h"
#include "text_tokenizer.h"

namespace trainer::data {

/// Some files, as an option names them.
struct Selection {
  std::vector<std::string> entries;
  /// A word of `data.format`.
  std::string format;
  bool is_trained_on = false;
};

std::unique_ptr<Collection> open_collection(const Selection& selection,
                                            const TextTokenizer& tokenizer, const RowRules& rules);

/// Writes shards, and a copy of the tokenizer, into a new folder.
TokenWriter::Totals write_shards(const Selection& selection, const TextTokenizer& tokenizer,
                                 const TokenWriter::Request& request);

/// That copy, if there are such shards among the files.
std::optional<std::filesystem::path> tokenizer_beside(const Selection& selection);

}  // namespace trainer::data
