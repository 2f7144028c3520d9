// Finds the records in a JSON document without parsing them, so it never has to be whole in memory.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "readers/record_reader.h"

namespace trainer::data {

enum class JsonLayout {
  /// JSON Lines.
  lines,
  /// Lists of records, or records that span lines.
  values,
  /// One object that has the list, as in {"version": 1, "data": [...]}.
  wrapped
};

/// `beginning` is the file's first block.
JsonLayout layout_of_json(std::string_view beginning, const RecordShapes& shapes);

class JsonOutline {
 public:
  struct Span {
    size_t begin = 0;
    size_t end = 0;
  };

  explicit JsonOutline(JsonLayout layout) : is_wrapped_(layout == JsonLayout::wrapped) {}

  /// Adds the records that are whole within `text`, and returns where the next call is to go on.
  size_t scan(std::string_view text, std::vector<Span>& records);

  /// What is wrong at the place where `scan` has stopped, or null.
  const char* fault() const { return fault_; }
  /// Whether a list or the object around it is still open.
  bool is_open() const { return level_ == Level::list || level_ == Level::wrapper; }
  bool expects_record() const { return level_ == Level::list || !is_wrapped_; }

 private:
  enum class Level { top, wrapper, list, after_wrapper };

  /// Returns the end of what begins at `begin`, or npos if it is cut short or wrong.
  size_t step(std::string_view text, size_t begin, std::vector<Span>& records);
  size_t step_in_wrapper(std::string_view text, size_t begin);

  bool is_wrapped_;
  Level level_ = Level::top;
  const char* fault_ = nullptr;
};

}  // namespace trainer::data
