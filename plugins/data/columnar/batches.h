// The rows of a Parquet or Arrow file, a batch at a time, with only the columns that are read.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <utility>

#include <arrow/record_batch.h>
#include <arrow/result.h>

#include "readers/record_reader.h"

namespace trainer::data {

/// Whatever is thrown but an Error is Arrow's complaint about the file.
class Batches {
 public:
  virtual ~Batches() = default;

  /// Its offsets are checked, and it has the rows of one block. Null at the end.
  virtual std::shared_ptr<arrow::RecordBatch> next() = 0;
  virtual uint64_t bytes_read() const = 0;
};

std::unique_ptr<Batches> open_parquet(const std::filesystem::path& file,
                                      const RecordShapes& shapes);
/// Both the file format, which is also called Feather, and the stream format.
std::unique_ptr<Batches> open_ipc(const std::filesystem::path& file, const RecordShapes& shapes);

/// How many rows like those of `batch` make a block.
int64_t rows_of_block(const arrow::RecordBatch& batch);

inline void check(const arrow::Status& status) {
  if (!status.ok()) {
    throw std::runtime_error(status.message());
  }
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

}  // namespace trainer::data
