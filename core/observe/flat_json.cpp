#include "observe/flat_json.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>

#include <nlohmann/json.hpp>

namespace trainer::report {
namespace {

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool is_at_end() {
    skip_spaces();
    return at_ >= text_.size();
  }

  bool accept(char letter) {
    const bool is_next = !is_at_end() && text_[at_] == letter;
    at_ += is_next ? 1 : 0;
    return is_next;
  }

  /// Empty if there is none, or if the text ends within it.
  std::string_view next_value() {
    skip_spaces();
    const size_t start = at_;
    for (size_t depth = 0; at_ < text_.size(); ++at_) {
      skip_numerals();
      const char letter = at_ < text_.size() ? text_[at_] : '\0';
      if (letter == '"') {
        skip_to_closing_quote();
      } else if (letter == '[' || letter == '{') {
        ++depth;
      } else if (depth > 0) {
        depth -= letter == ']' || letter == '}' ? 1 : 0;
      } else if (letter == ',' || letter == ':' || letter == '}' || is_space(letter)) {
        return text_.substr(start, at_ - start);
      }
    }
    return {};
  }

 private:
  static bool is_space(char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; }

  void skip_spaces() {
    while (at_ < text_.size() && is_space(text_[at_])) {
      ++at_;
    }
  }

  void skip_numerals() {
    const auto is_numeral = [](char letter) { return letter >= '-' && letter <= '9'; };
    at_ = std::find_if_not(text_.begin() + at_, text_.end(), is_numeral) - text_.begin();
  }

  void skip_to_closing_quote() {
    size_t at = at_ + 1;
    while (at < text_.size() && text_[at] != '"') {
      at += text_[at] == '\\' ? 2 : 1;
    }
    at_ = at;
  }

  std::string_view text_;
  size_t at_ = 0;
};

template <class Number>
bool read_whole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

}  // namespace

bool split_object(std::string_view line, std::vector<JsonMember>& members) {
  members.clear();
  Scanner scanner(line);
  if (!scanner.accept('{')) {
    return false;
  }
  do {
    const std::string_view name = scanner.next_value();
    if (!name.starts_with('"') || !scanner.accept(':')) {
      return false;
    }
    members.push_back({name, scanner.next_value()});
  } while (scanner.accept(','));
  return scanner.accept('}') && scanner.is_at_end();
}

Value scalar_of(std::string_view json) {
  if (json.starts_with('"')) {
    if (json.find('\\') == std::string_view::npos) {
      return json.substr(1, json.size() - 2);
    }
    const nlohmann::json text = nlohmann::json::parse(json, nullptr, false);
    return text.is_string() ? Value(text.get<std::string>()) : Value();
  }
  if (int64_t integer = 0; read_whole(json, integer)) {
    return integer;
  }
  double real = 0;
  return read_whole(json, real) ? Value(real) : Value();
}

}  // namespace trainer::report
