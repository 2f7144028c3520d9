#include "text/text_stream.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>

#include "readers/record_reader.h"

namespace trainer::data {

TextStream::TextStream(const DataFile& file, sdk::LineEnds line_ends)
    : name_(file.path.string()),
      file_(file.path, file.encoding, TextFile::usual_block_size, line_ends),
      ahead_(file_.next_block()) {}

Stretch TextStream::take(size_t count) {
  Stretch stretch{std::exchange(ahead_, ahead_.substr(count)), line_};
  stretch.text.resize(count);
  line_ += std::ranges::count(stretch.text, '\n');
  return stretch;
}

Stretch TextStream::next(const FindEnd& find_end) {
  // A search that has failed is repeated only on twice the text.
  size_t wanted = TextFile::usual_block_size / 2;
  while (!file_.has_ended()) {
    if (ahead_.size() < wanted) {
      ahead_ += file_.next_block();
    } else if (const size_t end = find_end(ahead_); end > 0) {
      return take(end);
    } else if (ahead_.size() > longest_record) {
      throw Refusal(
          std::format("{}:{}: this continues for over {} MiB without a break; divide it, or close "
                      "the quote or bracket that is left open",
                      name_, line_, longest_record >> 20U));
    } else {
      wanted = std::min(2 * ahead_.size(), longest_record + 1);
    }
  }
  has_ended_ = true;
  return take(ahead_.size());
}

}  // namespace trainer::data
