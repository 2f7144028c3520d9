#include <algorithm>
#include <format>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "readers/csv_header.h"
#include "readers/readers.h"
#include "text/text_stream.h"

namespace trainer::data {
namespace {

struct CsvTable {
  std::string name;
  CsvDialect dialect;
  /// The header's cells, and how many there are up to the last that is not empty.
  size_t width = 0;
  size_t filled_width = 0;
  /// The header as it is written, without its line break.
  std::string header;
  /// The place and the name of each that is read.
  std::vector<std::pair<size_t, std::string>> columns;
};

std::string_view without_line_end(std::string_view row) {
  return row.substr(0, row.find_last_not_of("\r\n") + 1);
}

/// Spreadsheets leave rows of only delimiters, and files that `cat` has joined repeat the header.
bool holds_no_record(const CsvTable& table, const CsvRows& row, std::string_view text) {
  constexpr std::string_view mark = "\uFEFF";
  text = without_line_end(text.substr(text.starts_with(mark) ? mark.size() : 0));
  return row.filled_width() == 0 ||
         (table.width > 1 &&
          (text == table.header || text.find_first_not_of(" \t") == std::string_view::npos));
}

void check_row_state(CsvRows::State state) {
  if (state == CsvRows::State::cut_short) {
    throw Refusal("a quote in this row is never closed; close it, or copy the whole file again");
  }
  if (state == CsvRows::State::stray_quote) {
    throw Refusal(R"(text follows a cell's closing quote; write each " within a cell as "")");
  }
  if (state == CsvRows::State::too_wide) {
    throw Refusal(std::format("this row has over {} cells", CsvRows::most_columns));
  }
}

nlohmann::ordered_json record_of_row(const CsvTable& table, const CsvRows& row) {
  if (row.filled_width() > table.width || row.width() < table.filled_width) {
    throw Refusal(std::format(
        "the header has {} columns and this row has {}; give it a cell for each, with quotes "
        "around any that holds the delimiter or a line break",
        table.filled_width, row.width()));
  }
  nlohmann::ordered_json::object_t record;
  record.reserve(table.columns.size());
  for (const auto& [place, name] : table.columns) {
    record.emplace_back(name, row.cell(place));
  }
  return nlohmann::ordered_json(std::move(record));
}

void parse_csv(const CsvTable& table, const Stretch& stretch, const TakeRecord& take) {
  int64_t line = stretch.first_line;
  try {
    for (CsvRows rows(stretch.text, table.dialect, true); !rows.has_ended();) {
      const size_t begin = rows.end();
      check_row_state(rows.read());
      const auto text = std::string_view(stretch.text).substr(begin, rows.end() - begin);
      if (!holds_no_record(table, rows, text)) {
        take(record_of_row(table, rows), line);
      }
      line += std::ranges::count(text, '\n');
    }
  } catch (const Refusal& refusal) {
    throw Refusal(std::format("{}:{}: {}", table.name, line, refusal.what()));
  }
}

std::vector<std::pair<size_t, std::string>> columns_to_read(const std::vector<std::string>& header,
                                                            const RecordShapes& shapes) {
  // pandas gives its index no name, and spreadsheets leave empty columns.
  std::vector<std::string> names;
  std::vector<size_t> places;
  for (size_t place = 0; place < header.size(); ++place) {
    if (!header[place].empty()) {
      names.push_back(header[place]);
      places.push_back(place);
    }
  }
  std::vector<std::pair<size_t, std::string>> columns;
  for (const size_t index : shapes.select_columns(names)) {
    columns.emplace_back(places[index], names[index]);
  }
  return columns;
}

class CsvReader final : public RecordReader {
 public:
  CsvReader(const DataFile& file, const RecordShapes& shapes)
      : stream_(std::make_unique<TextStream>(file, sdk::LineEnds::kept)) {
    if (!has_original_line_ends(stream_->ahead())) {
      stream_ = std::make_unique<TextStream>(file);
    }
    const CsvHeader header = find_csv_header(stream_->ahead(), stream_->is_all_ahead(),
                                             file.format == Format::tsv, shapes);
    if (header.names.empty()) {
      // Either nothing follows, or the first row is refused for its own fault.
      *table_ = {.name = file.path.string(), .dialect = header.dialect};
      stream_->take(header.end);
      return;
    }
    stream_->take(header.begin);
    const Stretch row = stream_->take(header.end - header.begin);
    *table_ = {.name = file.path.string(),
               .dialect = header.dialect,
               .width = header.names.size(),
               .header = std::string(without_line_end(row.text))};
    try {
      table_->columns = columns_to_read(header.names, shapes);
    } catch (const Refusal& refusal) {
      throw Refusal(std::format("{}:{}: {}", table_->name, row.first_line, refusal.what()));
    }
    table_->filled_width = table_->width;
    while (header.names[table_->filled_width - 1].empty()) {
      --table_->filled_width;
    }
    if (header.has_title) {
      log::info(std::format("{}: the header is on line {}, and what is above it is skipped",
                            table_->name, row.first_line));
    }
  }

  RecordBlock next() override {
    if (stream_->has_ended()) {
      return nullptr;
    }
    Stretch stretch = stream_->next([this](std::string_view text) { return end_of_rows(text); });
    return [table = table_, stretch = std::move(stretch)](const TakeRecord& take) {
      parse_csv(*table, stretch, take);
    };
  }

  uint64_t bytes_read() const override { return stream_->bytes_read(); }

 private:
  size_t end_of_rows(std::string_view text) const {
    CsvRows rows(text, table_->dialect, false);
    CsvRows::State state = CsvRows::State::whole;
    while (state == CsvRows::State::whole) {
      state = rows.read();
    }
    // A bad row is left for its block to refuse, after any fault that comes before it.
    return state == CsvRows::State::cut_short ? rows.end() : text.size();
  }

  std::unique_ptr<TextStream> stream_;
  std::shared_ptr<CsvTable> table_ = std::make_shared<CsvTable>();
};

}  // namespace

std::unique_ptr<RecordReader> open_csv(const DataFile& file, const RecordShapes& shapes) {
  return std::make_unique<CsvReader>(file, shapes);
}

}  // namespace trainer::data
