#include "jinja/text.h"

#include <algorithm>
#include <cstring>

#include "unicode.h"

namespace trainer::data::tokenizing::jinja {

Text& Text::operator+=(const Text& other) {
  constexpr size_t heaviest = (size_t{256} << 20) / 16;
  if (weight() + other.weight() > heaviest) {
    throw Fault("it makes a text of more than 256 MiB");
  }
  for (const Mark& mark : other.marks_) {
    marks_.push_back({bytes_.size() + mark.begin, bytes_.size() + mark.end, mark.source});
  }
  bytes_ += other.bytes_;
  return *this;
}

Text Text::piece(std::string_view part) const {
  const size_t begin = part.data() - bytes_.data();
  const size_t end = begin + part.size();
  std::vector<Mark> marks;
  for (auto mark = std::ranges::lower_bound(marks_, begin, {}, &Mark::end);
       mark != marks_.end() && mark->begin <= end; ++mark) {
    marks.push_back(
        {std::max(mark->begin, begin) - begin, std::min(mark->end, end) - begin, mark->source});
  }
  return Text(std::string(part), std::move(marks));
}

Text Text::rewritten(
    const std::function<void(char32_t, std::string_view, std::string&)>& rewrite) const {
  Text result({}, marks_);
  size_t at = 0;
  const auto advance_to = [&](size_t end) {
    while (at < end) {
      const Character character = first_character(view().substr(at));
      rewrite(character.code, view().substr(at, character.size), result.bytes_);
      at += character.size;
    }
    return result.bytes_.size();
  };
  for (Mark& mark : result.marks_) {
    mark.begin = advance_to(mark.begin);
    mark.end = advance_to(mark.end);
  }
  advance_to(bytes_.size());
  return result;
}

bool is_python_space(char32_t code) {
  return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

size_t find_in(std::string_view text, std::string_view sought) {
  const void* found = memmem(text.data(), text.size(), sought.data(), sought.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace trainer::data::tokenizing::jinja
