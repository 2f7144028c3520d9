#include "cli/output.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <format>
#include <string>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "observe/text.h"

namespace trainer {
namespace {

bool prints = true;

std::string json_list(const std::vector<Fields>& records) {
  std::string items;
  for (const Fields& record : records) {
    items += (items.empty() ? "\n  " : ",\n  ") + to_json(record);
  }
  return items.empty() ? "[]\n" : "[" + items + "\n]\n";
}

std::string cell_of(const Value& value) {
  if (value.holds<double>() && std::abs(value.real()) < 1) {
    return std::format("{:.6g}", value.real());  // 0.0005, where TOML has 5e-04.
  }
  return value.holds<std::string>() ? value.string() : value.to_toml();
}

std::string table(const std::vector<Fields>& records) {
  if (records.empty()) {
    return "";
  }
  std::vector<std::string> lines(records.size() + 1);
  for (size_t column = 0; column < records.front().size(); ++column) {
    std::vector<std::string> cells{records.front()[column].first};
    for (const Fields& record : records) {
      const Value& value = record[column].second;
      cells.push_back(printable(cell_of(value)));
    }
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (size_t row = 0; row < lines.size(); ++row) {
      lines[row] += std::format("{:{}}", cells[row], width + 2);
    }
  }
  std::string text;
  for (const std::string& line : lines) {
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace

void leave_output_to_another(bool leaves) {
  prints = !leaves;
}

void print(std::string_view text) {
  if (!prints) {
    return;
  }
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output: " + sdk::last_system_error().message());
  }
}

void print_records(const std::vector<Fields>& records, bool json) {
  print(json ? json_list(records) : table(records));
}

}  // namespace trainer
