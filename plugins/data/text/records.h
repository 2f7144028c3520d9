// Turns the records and texts of raw files into tokens, whatever kind of file they come from.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <trainer/api/options.h>

#include "records/encoded.h"
#include "text_tokenizer.h"

namespace trainer::data {

class ShardWriter;

/// An object. A null value is the same as a missing key.
using Record = nlohmann::ordered_json;

/// Any number of threads may call at once. A Refusal has the cause alone, and the caller adds the
/// file and the line.
class RecordEncoder {
 public:
  static void declare_options(Options& options);
  /// `options` are the section's. The columns that an `entry` of its tables states replace theirs.
  RecordEncoder(const Options& options, const TextTokenizer& tokenizer,
                const Options* entry = nullptr, RecordKind kind = RecordKind::sequences);
  ~RecordEncoder();

  const TextTokenizer& tokenizer() const { return *tokenizer_; }

  RecordKind kind() const;

  /// Whether records with these keys, or a table with these columns, are of a known shape.
  bool knows_shape(std::span<const std::string> keys) const;
  /// The places among `columns` of those that a table's reader has to read. Throws a Refusal unless
  /// `knows_shape`.
  std::vector<size_t> select_columns(std::span<const std::string> columns) const;

  Encoded encode(Record record, RecordOrigin origin) const;
  /// Encodes a part of a text file, which was cut at `TextTokenizer::last_cut`.
  Encoded encode_text(std::string_view text, bool is_first, bool is_last) const;
  /// To be called by one thread, in the order of the data.
  void write(const Encoded& encoded, ShardWriter& writer) const;

  /// Changes when the same files, tokenizer and date might give other tokens.
  std::string digest() const;
  /// The day that the chat template gets; empty if none.
  const std::string& date() const;
  /// What was not used of the records since the last call, for the log. Empty if all was.
  std::string take_notes() const;

 private:
  struct Fields;

  const TextTokenizer* tokenizer_;
  std::unique_ptr<Fields> fields_;
};

/// Whether its keys show that it is meant for training, whatever the options.
bool has_usual_shape(const Record& record);

}  // namespace trainer::data
