#include "readers/csv_rows.h"

#include <algorithm>

namespace trainer::data {

size_t CsvRows::read_cell(size_t begin) {
  if (!dialect_.has_quotes || begin == text_.size() || text_[begin] != '"') {
    size_t end = begin;
    while (end < text_.size() && !ends_cell(text_[end])) {
      ++end;
    }
    cells_.push_back({text_.substr(begin, end - begin)});
    return end;
  }
  const size_t first_quote = text_.find('"', begin + 1);
  size_t quote = first_quote;
  while (quote != std::string_view::npos && quote + 1 < text_.size() && text_[quote + 1] == '"') {
    quote = text_.find('"', quote + 2);
  }
  if (quote == std::string_view::npos) {
    return quote;
  }
  cells_.push_back({text_.substr(begin + 1, quote - begin - 1), quote != first_quote});
  return std::min(text_.find_first_not_of(' ', quote + 1), text_.size());
}

CsvRows::State CsvRows::read() {
  cells_.clear();
  for (size_t at = end_; cells_.size() < most_columns;) {
    at = read_cell(at);
    // The next block could turn a quote into two, and a CR into CRLF.
    if (at == std::string_view::npos || (!is_all_ && at + 1 >= text_.size())) {
      return State::cut_short;
    }
    if (at == text_.size() || text_[at] == '\n' || text_[at] == '\r') {
      end_ = std::min(at + (text_.substr(at, 2) == "\r\n" ? 2 : 1), text_.size());
      return State::whole;
    }
    if (text_[at] != dialect_.delimiter) {
      return State::stray_quote;
    }
    at = dialect_.is_padded ? std::min(text_.find_first_not_of(' ', at + 1), text_.size()) : at + 1;
  }
  return State::too_wide;
}

size_t CsvRows::filled_width() const {
  size_t filled = width();
  while (filled > 0 && is_empty(filled - 1)) {
    --filled;
  }
  return filled;
}

std::string CsvRows::cell(size_t column) const {
  std::string_view rest = cells_[column].text;
  std::string value;
  value.reserve(rest.size());
  for (size_t quote = 0;
       cells_[column].has_doubled_quotes && (quote = rest.find('"')) != std::string_view::npos;
       rest.remove_prefix(quote + 2)) {
    value += rest.substr(0, quote + 1);
  }
  value += rest;
  return value;
}

}  // namespace trainer::data
