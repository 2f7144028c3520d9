#include "records/python_literal.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include <trainer/api/error.h>

#include "unicode.h"

namespace trainer::data {
namespace {

/// Once it has failed, nothing is left to read, and what it returns means nothing.
class PythonParser {
 public:
  using Json = nlohmann::ordered_json;

  explicit PythonParser(std::string_view text)
      : rest_(text), values_left_(std::max<size_t>(4'000'000, text.size() / 8)) {}

  std::optional<Json> parse() {
    Json whole = value(0);
    skip_spaces();
    return has_failed_ || !rest_.empty() ? std::nullopt : std::optional<Json>(std::move(whole));
  }

 private:
  Json value(int depth) {
    if (constexpr int deepest = 64; depth > deepest || values_left_-- == 0) {
      throw Refusal("a cell is nested more than 64 deep, or has over four million values");
    }
    if (take("[")) {
      return list("]", depth);
    }
    if (take("(")) {
      return list(")", depth);
    }
    if (take("{")) {
      return dictionary(depth);
    }
    if (take("...")) {
      throw Refusal(
          "a cell has an array that NumPy has shortened with \"...\", so its values are lost; "
          "write the data as Parquet or JSON Lines");
    }
    if (rest_.starts_with('\'') || rest_.starts_with('"')) {
      return string();
    }
    const std::string_view name = word();
    return (name == "array" || name.starts_with("np.")) && take("(") ? first_argument(depth)
                                                                     : constant(name);
  }

  /// NumPy puts no commas between the items.
  Json list(std::string_view closing, int depth) {
    Json items = Json::array();
    while (!has_failed_ && !take(closing)) {
      items.push_back(value(depth + 1));
      take(",");
    }
    return items;
  }

  Json dictionary(int depth) {
    Json::object_t members;
    while (!has_failed_ && !take("}")) {
      const Json key = value(depth + 1);
      if (key.is_structured() || !take(":")) {
        return fail();
      }
      members.emplace_back(key.is_string() ? key.get<std::string>() : key.dump(), value(depth + 1));
      take(",");
    }
    return Json(std::move(members));
  }

  /// Of array([1, 2], dtype=int32) or np.float32(0.5).
  Json first_argument(int depth) {
    Json argument = value(depth + 1);
    if (take(",") && take("dtype=")) {
      rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));
    }
    return take(")") ? std::move(argument) : fail();
  }

  Json constant(std::string_view name) {
    if (name == "None" || name == "nan") {
      return nullptr;
    }
    if (name == "True" || name == "np.True_" || name == "False" || name == "np.False_") {
      return name.find("True") != std::string_view::npos;
    }
    if (int64_t integer = 0; is_number(name, integer)) {
      return integer;
    }
    double number = 0;
    return is_number(name, number) && std::isfinite(number) ? Json(number) : fail();
  }

  Json string() {
    const std::string stops{rest_.front(), '\\'};
    rest_.remove_prefix(1);
    std::string text;
    for (size_t stop = 0; (stop = rest_.find_first_of(stops)) != std::string_view::npos;) {
      text += rest_.substr(0, stop);
      const bool is_end = rest_[stop] != '\\';
      rest_.remove_prefix(stop + 1);
      if (is_end) {
        return text;
      }
      text += escaped();
    }
    return fail();
  }

  /// Only the escapes that `repr` writes.
  std::string escaped() {
    constexpr std::string_view names = "nrt\\'\"xuU";
    constexpr std::string_view letters = "\n\r\t\\'\"";
    const size_t index = rest_.empty() ? names.size() : names.find(rest_.front());
    if (index < letters.size()) {
      rest_.remove_prefix(1);
      return {letters[index]};
    }
    const size_t digits = index < names.size() ? size_t{2} << (index - letters.size()) : 0;
    uint32_t code = 0;
    if (rest_.size() <= digits || !is_number(rest_.substr(1, digits), code, 16) ||
        code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      fail();
      return {};
    }
    rest_.remove_prefix(1 + digits);
    return tokenizing::utf8_of(code);
  }

  template <class Number, class... Base>
  static bool is_number(std::string_view text, Number& number, Base... base) {
    const char* const end = std::to_address(text.end());
    const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number, base...);
    return error == std::errc() && stop == end;
  }

  std::string_view word() {
    const std::string_view found = rest_.substr(0, rest_.find_first_of(" \r\n,:()]}"));
    rest_.remove_prefix(found.size());
    return found;
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \r\n"), rest_.size()));
  }

  bool take(std::string_view expected) {
    skip_spaces();
    const bool is_there = rest_.starts_with(expected);
    rest_.remove_prefix(is_there ? expected.size() : 0);
    return is_there;
  }

  Json fail() {
    has_failed_ = true;
    rest_ = {};
    return nullptr;
  }

  std::string_view rest_;
  size_t values_left_;
  bool has_failed_ = false;
};

}  // namespace

std::optional<nlohmann::ordered_json> parse_python_literal(std::string_view text) {
  return PythonParser(text).parse();
}

}  // namespace trainer::data
