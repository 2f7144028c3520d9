// The report as one HTML file, whose script draws the data that is put into it here.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "report/run_history.h"

namespace trainer::report {

class Page {
 public:
  /// The more runs there are to be, the fewer points each gets.
  explicit Page(size_t runs) : expected_runs_(runs) {}

  /// Keeps only what is drawn.
  void add(const std::string& name, const RunHistory& history);
  std::string html() const;

 private:
  size_t expected_runs_;
  /// JSON objects, with commas between them.
  std::string runs_;
  std::vector<std::optional<OptionTexts>> options_;
};

/// Whether the file is a page that this or an earlier release wrote. Throws a FileError.
bool is_report(const std::filesystem::path& file);

}  // namespace trainer::report
