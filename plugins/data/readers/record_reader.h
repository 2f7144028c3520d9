// What the readers of JSON, CSV, Parquet and Arrow have in common.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace trainer::data {

/// A record, or a stretch of text without a break, may have this many bytes.
constexpr size_t longest_record = 256U << 20U;

/// `line` is where the record begins, or its row in Parquet and Arrow. Both count from 1.
using TakeRecord = std::function<void(nlohmann::ordered_json record, int64_t line)>;

/// Parses some consecutive records, on any thread, and even after its reader is gone. It adds the
/// file and the place to a Refusal of `take`.
using RecordBlock = std::function<void(const TakeRecord& take)>;

/// Tells a reader which keys can be trained on.
struct RecordShapes {
  std::function<bool(std::span<const std::string> keys)> is_known;
  /// The places of the columns to read. Throws a Refusal unless `is_known`.
  std::function<std::vector<size_t>(std::span<const std::string> columns)> select_columns;
};

/// Only finds where records end, and leaves the rest of the work to its blocks.
class RecordReader {
 public:
  virtual ~RecordReader() = default;

  /// About a megabyte of records, or null at the end.
  virtual RecordBlock next() = 0;
  /// Of the file as it is stored, for the progress bar.
  virtual uint64_t bytes_read() const = 0;
};

}  // namespace trainer::data
