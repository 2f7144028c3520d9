#include <trainer/sdk/io/json.h>

#include <algorithm>

namespace trainer::sdk {

size_t survey_json(std::string_view text, std::string_view where) {
  constexpr int deepest = 64;
  // A parsed value takes some hundred bytes, however short its text.
  const size_t most_values = std::max<size_t>(4'000'000, text.size() / 8);
  size_t values = 0;
  size_t members = 0;
  int depth = 0;
  bool quoted = false;
  bool escaped = false;
  for (const char letter : text) {
    if (quoted) {
      quoted = escaped || letter != '"';
      escaped = !escaped && letter == '\\';
    } else if (letter == '"') {
      quoted = true;
    } else if (letter == ':') {
      ++members;
    } else if (letter == ',') {
      ++values;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if (letter == '[' || letter == '{') {
      ++values;
      if (++depth > deepest) {
        damaged(where, "its JSON is nested more than 64 deep");
      }
    }
  }
  if (values > most_values) {
    damaged(where, "its JSON has over four million values, and over one for each 8 bytes");
  }
  return members;
}

}  // namespace trainer::sdk
