#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <format>
#include <utility>

#include "jinja/text.h"
#include "unicode.h"

namespace trainer::data::tokenizing::jinja {
namespace {

constexpr size_t longest_template = 1 << 18;

bool is_ascii_digit(char32_t code) {
  return code >= '0' && code <= '9';
}

bool is_name_part(char32_t code) {
  return code == '_' || is_ascii_digit(code) || (code < 0x80 && is_letter(code));
}

/// With LF for each line end, and none at the end.
std::string with_plain_lines(std::string_view source) {
  std::string result;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) {
      result += source[at] == '\r' ? '\n' : source[at];
    }
  }
  if (result.ends_with('\n')) {
    result.pop_back();
  }
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> run() && {
    while (!rest_.empty()) {
      read_data();
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    emit(Lexeme::Kind::end, "the end");
    return std::move(lexemes_);
  }

 private:
  [[noreturn]] void fail(std::string_view what) const {
    throw Fault(std::format("line {} has {}", line_, what));
  }

  void emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_while(bool (*wanted)(char32_t)) {
    return take(rest_.size() - without_leading(rest_, wanted).size());
  }

  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }

  void read_data() {
    const bool begins_line = rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
    size_t size = 0;
    while (size < rest_.size() &&
           (rest_[size] != '{' || rest_.substr(size + 1, 1).find_first_of("{%#") != 0)) {
      ++size;
    }
    std::string_view data = take(size);
    const char sign = rest_.size() > 2 ? rest_[2] : '\0';
    if (sign == '-') {
      data = without_trailing(data, is_python_space);
    } else if (sign != '+' && !rest_.empty() && rest_[1] != '{') {
      const size_t last_line = data.rfind('\n') + 1;
      if ((last_line > 0 || begins_line) &&
          without_leading(data.substr(last_line), is_python_space).empty()) {
        data = data.substr(0, last_line);
      }
    }
    if (!data.empty()) {
      emit(Lexeme::Kind::data, data);
    }
  }

  void skip_after_tag(char sign, bool is_block) {
    if (sign == '-') {
      take_while(is_python_space);
    } else if (sign != '+' && is_block) {
      accept("\n");
    }
  }

  void skip_comment() {
    const size_t end = rest_.find("#}", 2);
    if (end == std::string_view::npos) {
      fail("a comment that never ends");
    }
    skip_after_tag(take(end + 2)[end - 1], true);
  }

  void read_tag() {
    const bool is_block = rest_[1] == '%';
    const std::string_view closer = is_block ? "%}" : "}}";
    emit(Lexeme::Kind::symbol, take(2));
    take(rest_.starts_with('-') || rest_.starts_with('+') ? 1 : 0);
    for (int open_braces = 0;;) {
      take_while(is_python_space);
      if (rest_.empty()) {
        fail("a tag that never ends");
      }
      const char next = rest_[0];
      const size_t signs = next == '-' || (next == '+' && is_block) ? 1 : 0;
      if (open_braces == 0 && rest_.substr(signs).starts_with(closer)) {
        emit(Lexeme::Kind::symbol, take(signs + 2).substr(signs));
        skip_after_tag(next, is_block);
        return;
      }
      open_braces += next == '{' ? 1 : next == '}' ? -1 : 0;
      read_within_tag();
    }
  }

  void read_within_tag() {
    const std::string_view two = rest_.substr(0, 2);
    if (rest_[0] == '"' || rest_[0] == '\'') {
      emit(Lexeme::Kind::string, read_string());
    } else if (is_ascii_digit(rest_[0])) {
      emit(Lexeme::Kind::number, take(number_size()));
    } else if (is_name_part(rest_[0])) {
      emit(Lexeme::Kind::name, take_while(is_name_part));
    } else {
      const bool is_pair =
          two == "==" || two == "!=" || two == "<=" || two == ">=" || two == "//" || two == "**";
      emit(Lexeme::Kind::symbol, take(is_pair ? 2 : first_character(rest_).size));
    }
  }

  /// After a dot it is a subscript, as in `rows.0.1`, and has no fraction.
  size_t number_size() const {
    const auto after_digits = [this](size_t from) {
      return rest_.size() - without_leading(rest_.substr(from), is_ascii_digit).size();
    };
    size_t size = after_digits(0);
    for (const std::string_view lead : {".", "e", "E", "e-", "E-", "e+", "E+"}) {
      const size_t digits = size + lead.size();
      if (*(rest_.data() - 1) != '.' && rest_.substr(size).starts_with(lead) &&
          after_digits(digits) > digits) {
        size = after_digits(digits);
      }
    }
    return size;
  }

  std::string read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.size() < 2) {
        fail("a string that never ends");
      }
      text += accept("\\") ? read_escape() : std::string(take(1));
    }
    return text;
  }

  std::string read_escape() {
    constexpr std::string_view letters = "abfnrtv\\'\"";
    constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = take(1)[0];
    if (const size_t index = letters.find(letter); index != std::string_view::npos) {
      return {meanings[index]};
    }
    if (letter == 'x' || letter == 'u' || letter == 'U') {
      const std::string digits(take(letter == 'x' ? 2 : letter == 'u' ? 4 : 8));
      const char* const end = digits.data() + digits.size();
      uint32_t code = Character::stray;
      if (std::from_chars(digits.data(), end, code, 16).ptr != end || code >= Character::stray ||
          (code >= 0xD800 && code < 0xE000)) {
        fail("an escape that is no character");
      }
      return utf8_of(code);
    }
    if (letter == 'N' || is_ascii_digit(letter) || (letter & 0x80) != 0) {
      fail("an escape that is not supported");
    }
    return letter == '\n' ? std::string() : std::string{'\\', letter};
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > longest_template) {
    throw Fault(std::format("it is longer than {} bytes", longest_template));
  }
  const std::string plain = with_plain_lines(source);
  return Lexer(plain).run();
}

}  // namespace trainer::data::tokenizing::jinja
