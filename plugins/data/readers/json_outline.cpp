#include "readers/json_outline.h"

#include <algorithm>
#include <array>
#include <string>

namespace trainer::data {
namespace {

constexpr size_t cut_short = std::string_view::npos;
constexpr std::string_view json_spaces = " \t\n";
/// A comma too many or too few between records leaves no doubt about what they are.
constexpr std::string_view json_gaps = " \t\n,";

size_t end_of_json_string(std::string_view text, size_t quote) {
  while ((quote = text.find('"', quote + 1)) != cut_short) {
    const size_t backslashes = quote - 1 - text.find_last_not_of('\\', quote - 1);
    if (backslashes % 2 == 0) {
      return quote + 1;
    }
  }
  return cut_short;
}

size_t end_of_json_value(std::string_view text, size_t begin) {
  if (text[begin] == '"') {
    return end_of_json_string(text, begin);
  }
  if (text[begin] != '{' && text[begin] != '[') {
    return text.find_first_of(" \t\n,]}", begin + 1);
  }
  size_t depth = 0;
  for (size_t at = begin; at < text.size();) {
    const char letter = text[at];
    at = letter == '"' ? end_of_json_string(text, at) : at + 1;
    if (letter == '{' || letter == '[') {
      ++depth;
    } else if ((letter == '}' || letter == ']') && --depth == 0) {
      return at;
    }
  }
  return cut_short;
}

struct JsonMember {
  std::string_view key;
  /// Where its value begins.
  size_t value = cut_short;
  bool is_malformed = false;
};

JsonMember json_member_at(std::string_view text, size_t begin) {
  if (text[begin] != '"') {
    return {.is_malformed = true};
  }
  const size_t end = end_of_json_string(text, begin);
  const size_t colon = text.find_first_not_of(json_spaces, end);
  if (colon == cut_short || text[colon] != ':') {
    return {.is_malformed = colon != cut_short};
  }
  return {text.substr(begin + 1, end - begin - 2), text.find_first_not_of(json_spaces, colon + 1)};
}

/// Not "train": its neighbours would be other splits, and the file may be meant for evaluation.
bool lists_records(std::string_view text, const JsonMember& member) {
  constexpr std::array<std::string_view, 6> keys{"data",  "examples", "instances",
                                                 "items", "records",  "rows"};
  return text[member.value] == '[' && std::ranges::count(keys, member.key) > 0;
}

/// A record may have such a list too, so the object must stand alone and be no record itself.
bool wraps_records(std::string_view text, size_t brace, const RecordShapes& shapes) {
  std::vector<std::string> keys;
  bool has_list = false;
  size_t at = text.find_first_not_of(json_gaps, brace + 1);
  while (at != cut_short && text[at] != '}') {
    const JsonMember member = json_member_at(text, at);
    if (member.value == cut_short) {
      break;
    }
    keys.emplace_back(member.key);
    const size_t first_item = text.find_first_not_of(json_spaces, member.value + 1);
    has_list = has_list ||
               (lists_records(text, member) && first_item != cut_short && text[first_item] == '{');
    at = text.find_first_not_of(json_gaps, end_of_json_value(text, member.value));
  }
  const bool is_followed = at != cut_short && text[at] == '}' &&
                           text.find_first_not_of(json_spaces, at + 1) != cut_short;
  return has_list && !is_followed && !shapes.is_known(keys);
}

}  // namespace

JsonLayout layout_of_json(std::string_view beginning, const RecordShapes& shapes) {
  const size_t first = beginning.find_first_not_of(json_spaces);
  if (first == cut_short || beginning[first] != '{') {
    return first != cut_short && beginning[first] == '[' ? JsonLayout::values : JsonLayout::lines;
  }
  if (wraps_records(beginning, first, shapes)) {
    return JsonLayout::wrapped;
  }
  const size_t line_end = beginning.find('\n', first);
  const bool goes_on =
      line_end != cut_short &&
      std::string_view("{[,:").find(beginning[beginning.find_last_not_of(json_spaces, line_end)]) !=
          cut_short;
  return goes_on ? JsonLayout::values : JsonLayout::lines;
}

size_t JsonOutline::scan(std::string_view text, std::vector<Span>& records) {
  for (size_t end = 0;;) {
    const size_t begin = text.find_first_not_of(json_gaps, end);
    if (begin == cut_short) {
      return text.size();
    }
    end = step(text, begin, records);
    if (end == cut_short) {
      return begin;
    }
  }
}

size_t JsonOutline::step(std::string_view text, size_t begin, std::vector<Span>& records) {
  if (level_ == Level::wrapper) {
    return step_in_wrapper(text, begin);
  }
  if (level_ == Level::after_wrapper) {
    fault_ = "more follows the object that holds the records";
    return cut_short;
  }
  if (level_ == Level::top && (is_wrapped_ || text[begin] == '[')) {
    level_ = is_wrapped_ ? Level::wrapper : Level::list;
    return begin + 1;
  }
  if (level_ == Level::list && text[begin] == ']') {
    level_ = is_wrapped_ ? Level::wrapper : Level::top;
    return begin + 1;
  }
  const size_t end = end_of_json_value(text, begin);
  if (end != cut_short) {
    records.push_back({begin, end});
  }
  return end;
}

size_t JsonOutline::step_in_wrapper(std::string_view text, size_t begin) {
  if (text[begin] == '}') {
    level_ = Level::after_wrapper;
    return begin + 1;
  }
  const JsonMember member = json_member_at(text, begin);
  if (member.value == cut_short) {
    fault_ = member.is_malformed ? "a key in quotes and a colon were expected" : nullptr;
    return cut_short;
  }
  if (lists_records(text, member)) {
    level_ = Level::list;
    return member.value + 1;
  }
  return end_of_json_value(text, member.value);
}

}  // namespace trainer::data
