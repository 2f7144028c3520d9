// Divides a text file into stretches of about a megabyte, at the places that its format allows.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "files/formats.h"
#include "text/text_file.h"

namespace trainer::data {

struct Stretch {
  std::string text;
  int64_t first_line = 1;
};

class TextStream {
 public:
  /// Where to end a stretch, given the whole characters read so far; 0 if more must be read first.
  using FindEnd = std::function<size_t(std::string_view text)>;

  explicit TextStream(const DataFile& file, sdk::LineEnds line_ends = sdk::LineEnds::plain);

  /// What has been read ahead, which at first is the file's first block.
  std::string_view ahead() const { return ahead_; }
  /// Whether `ahead` is all that is left of the file.
  bool is_all_ahead() const { return file_.has_ended(); }
  /// Takes so much of `ahead`.
  Stretch take(size_t count);

  /// The last stretch is all that is left, and `find_end` does not see it.
  Stretch next(const FindEnd& find_end);
  /// Whether `next` has given the last stretch.
  bool has_ended() const { return has_ended_; }
  uint64_t bytes_read() const { return file_.bytes_read(); }

 private:
  std::string name_;
  TextFile file_;
  std::string ahead_;
  int64_t line_ = 1;
  bool has_ended_ = false;
};

}  // namespace trainer::data
