// Finds the header and the dialect of a CSV or TSV file, from the names that can be trained on.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "readers/csv_rows.h"
#include "readers/record_reader.h"

namespace trainer::data {

struct CsvHeader {
  CsvDialect dialect;
  /// Empty for a column that has none. If the file has no row, there are no names.
  std::vector<std::string> names;
  /// Where its row begins and ends.
  size_t begin = 0;
  size_t end = 0;
  /// Something is written above it.
  bool has_title = false;
};

/// `beginning` is the file's first block, and with `is_all` its only one. If no row has names that
/// `shapes` knows, it returns the likeliest header, for the refusal to show.
CsvHeader find_csv_header(std::string_view beginning, bool is_all, bool is_tsv,
                          const RecordShapes& shapes);

/// Whether it has line breaks of several kinds, or only LF. Otherwise a program may have converted
/// them all, those within cells too.
bool has_original_line_ends(std::string_view beginning);

}  // namespace trainer::data
