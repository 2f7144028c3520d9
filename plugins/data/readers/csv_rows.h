// Divides delimited text into rows and cells, as RFC 4180 has it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::data {

struct CsvDialect {
  /// A table of one column has a line break here, so that its cells may hold any other.
  char delimiter = ',';
  /// Without them a quote is a letter like any other, as in plain TSV.
  bool has_quotes = true;
  /// Spaces after a delimiter belong to no cell.
  bool is_padded = false;
};

/// One row after another. It reuses its memory.
class CsvRows {
 public:
  enum class State {
    whole,
    /// The text ends within the row.
    cut_short,
    /// Text follows a cell's closing quote.
    stray_quote,
    too_wide
  };

  static constexpr size_t most_columns = 100'000;

  /// With `is_all`, the end of `text` ends a row too.
  CsvRows(std::string_view text, CsvDialect dialect, bool is_all)
      : text_(text), dialect_(dialect), is_all_(is_all) {}

  bool has_ended() const { return end_ == text_.size(); }
  /// Moves on only if the row is whole.
  State read();

  /// The end of the last whole row.
  size_t end() const { return end_; }
  size_t width() const { return cells_.size(); }
  bool is_empty(size_t column) const { return cells_[column].text.empty(); }
  /// The number of its cells up to the last that is not empty.
  size_t filled_width() const;
  std::string cell(size_t column) const;

 private:
  struct Cell {
    std::string_view text;
    bool has_doubled_quotes = false;
  };

  bool ends_cell(char letter) const {
    return letter == dialect_.delimiter || letter == '\n' || letter == '\r';
  }
  /// Returns where the cell ends, or npos if its quote is not closed.
  size_t read_cell(size_t begin);

  std::string_view text_;
  CsvDialect dialect_;
  bool is_all_;
  size_t end_ = 0;
  std::vector<Cell> cells_;
};

}  // namespace trainer::data
