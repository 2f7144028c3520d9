#include "readers/csv_header.h"

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include <trainer/sdk/io/spelling.h>

namespace trainer::data {
namespace {

constexpr int most_rows_above_header = 30;

/// How much a row looks like the header, from least to most.
enum class HeaderFit { none, any_row, as_wide_as_next, known_or_title, known };

struct HeaderCandidate {
  CsvHeader header;
  HeaderFit fit = HeaderFit::none;

  auto rank() const {
    return std::tuple(fit, -static_cast<int64_t>(header.begin), header.names.size());
  }
};

std::vector<std::string> names_in(const CsvRows& row) {
  std::vector<std::string> names;
  for (size_t column = 0; column < row.width(); ++column) {
    std::string& name = names.emplace_back(row.cell(column));
    name.erase(name.find_last_not_of(" \t") + 1);
    name.erase(0, name.find_first_not_of(" \t"));
  }
  return names;
}

size_t count_named(const std::vector<std::string>& names) {
  return names.size() - std::ranges::count(names, "");
}

/// `follows_table` says that the row above could be one of the same table. The names are put into
/// lower case if only that makes them known.
HeaderFit fit_of_names(std::vector<std::string>& names, bool follows_table,
                       const RecordShapes& shapes) {
  std::vector<std::string> tried = names;
  const bool is_exact = shapes.is_known(tried);
  if (!is_exact) {
    std::ranges::transform(names, tried.begin(), sdk::lower_case);
  }
  // A row of data may have a cell that says "text".
  const auto suffices = [&](const std::string& name) { return shapes.is_known({&name, 1}); };
  if (!shapes.is_known(tried) || (follows_table && std::ranges::any_of(tried, suffices))) {
    return HeaderFit::any_row;
  }
  names = std::move(tried);
  return is_exact || count_named(names) > 1 ? HeaderFit::known : HeaderFit::known_or_title;
}

/// As in a header that was typed: "prompt, completion".
bool has_space_after_each(std::string_view line, char delimiter) {
  const std::vector<std::string> parts = sdk::split(line, delimiter);
  return parts.size() > 1 && std::all_of(parts.begin() + 1, parts.end(),
                                         [](const auto& part) { return part.starts_with(' '); });
}

HeaderCandidate best_header_under(char delimiter, std::string_view text, bool is_all,
                                  const RecordShapes& shapes) {
  HeaderCandidate best;
  CsvRows rows(text, {.delimiter = delimiter, .is_padded = true}, is_all);
  size_t named_above = 0;
  bool is_padded_above = false;
  for (int row = 0; row <= most_rows_above_header && !rows.has_ended(); ++row) {
    const size_t begin = rows.end();
    if (rows.read() != CsvRows::State::whole) {
      break;
    }
    const bool is_padded = has_space_after_each(text.substr(begin, rows.end() - begin), delimiter);
    HeaderCandidate candidate{{.dialect = {.delimiter = delimiter, .is_padded = is_padded},
                               .names = names_in(rows),
                               .begin = begin,
                               .end = rows.end(),
                               .has_title = best.fit != HeaderFit::none}};
    const size_t named = count_named(candidate.header.names);
    // The commas of a title have spaces after them.
    const bool follows_table =
        named_above > 1 && named_above >= named && (is_padded || !is_padded_above);
    if (named > 0) {
      candidate.fit = fit_of_names(candidate.header.names, follows_table, shapes);
    }
    if (CsvRows next = rows; candidate.fit == HeaderFit::any_row && named > 1 &&
                             next.read() == CsvRows::State::whole && next.width() == rows.width()) {
      candidate.fit = HeaderFit::as_wide_as_next;
    }
    if (named > 0 && candidate.rank() > best.rank()) {
      best = std::move(candidate);
    }
    named_above = named;
    is_padded_above = is_padded;
  }
  return best;
}

/// Excel's first line "sep=;", which may be in quotes. Returns the delimiter and the line's length.
std::pair<char, size_t> stated_delimiter(std::string_view text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  const size_t quotes = line.starts_with('"') ? 1 : 0;
  if (line.size() == 5 + (2 * quotes) && sdk::lower_case(line.substr(quotes, 4)) == "sep=") {
    return {line[quotes + 4], line.size()};
  }
  return {'\0', 0};
}

bool misuses_quotes(std::string_view text, CsvDialect dialect, bool is_all) {
  for (CsvRows rows(text, dialect, is_all); !rows.has_ended();) {
    if (const CsvRows::State state = rows.read(); state != CsvRows::State::whole) {
      return state == CsvRows::State::stray_quote;
    }
  }
  return false;
}

}  // namespace

CsvHeader find_csv_header(std::string_view beginning, bool is_all, bool is_tsv,
                          const RecordShapes& shapes) {
  const auto [stated, skipped] = stated_delimiter(beginning);
  const std::string delimiters =
      skipped > 0 ? std::string(1, stated) : (is_tsv ? "\t,;|" : ",;\t|");
  HeaderCandidate best;
  for (const char delimiter : delimiters) {
    HeaderCandidate one = best_header_under(delimiter, beginning.substr(skipped), is_all, shapes);
    if (one.rank() > best.rank()) {
      best = std::move(one);
    }
  }
  CsvHeader header = std::move(best.header);
  header.begin += skipped;
  header.end += skipped;
  const bool has_tabs = header.dialect.delimiter == '\t';
  if (header.names.size() == 1) {
    header.dialect.delimiter = '\n';
  }
  // Spreadsheets and pandas quote TSV as they do CSV, but many programs never quote it.
  header.dialect.has_quotes =
      !has_tabs || !misuses_quotes(beginning.substr(header.end), header.dialect, is_all);
  return header;
}

bool has_original_line_ends(std::string_view beginning) {
  bool has_lone_return = false;
  for (size_t at = 1; at < beginning.size(); ++at) {
    const bool follows_return = beginning[at - 1] == '\r';
    if (beginning[at] == '\n' && !follows_return) {
      return true;
    }
    has_lone_return =
        has_lone_return || (follows_return && beginning[at] != '\n' && beginning[at] != '\r');
  }
  return has_lone_return && beginning.find('\n') != std::string_view::npos;
}

}  // namespace trainer::data
