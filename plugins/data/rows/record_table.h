// Holds the tokenized records of an objective: pairs, labelled answers or prompts. Their blobs are
// only ever in the cache or in memory, so their layout may change with RecordEncoder's digest.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "rows/collection.h"

namespace trainer::data {

/// The index of a record's file, and its line there.
struct RecordPlace {
  int64_t file = 0;
  int64_t line = 0;
};

class RecordWriter {
 public:
  explicit RecordWriter(Emit emit) : emit_(std::move(emit)) {}

  void add(std::span<const DataRecord> records, RecordPlace place);
  /// Emits the records that it still has.
  void finish();

 private:
  Emit emit_;
  std::string index_;
  std::string contents_;
};

/// Its size is in records. `name` and `describe` are for messages.
std::unique_ptr<Collection> table_of_records(std::vector<Blob> blobs, std::string name,
                                             RecordKind kind,
                                             std::function<std::string(RecordPlace)> describe);

}  // namespace trainer::data
