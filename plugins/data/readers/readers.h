// Opens a file of records with the reader of its format.
#pragma once

#include <memory>

#include "files/formats.h"
#include "readers/record_reader.h"

namespace trainer::data {

/// JSON Lines, a list of objects, a list within one object, or objects that span lines.
std::unique_ptr<RecordReader> open_json(const DataFile& file, const RecordShapes& shapes);

/// CSV and TSV. Every value of its records is a string.
std::unique_ptr<RecordReader> open_csv(const DataFile& file, const RecordShapes& shapes);

/// Parquet and Arrow. The first call loads Apache Arrow.
std::unique_ptr<RecordReader> open_columnar(const DataFile& file, const RecordShapes& shapes);

inline std::unique_ptr<RecordReader> open_records(const DataFile& file,
                                                  const RecordShapes& shapes) {
  if (is_columnar(file.format)) {
    return open_columnar(file, shapes);
  }
  return is_delimited(file.format) ? open_csv(file, shapes) : open_json(file, shapes);
}

}  // namespace trainer::data
