#include <trainer/sdk/io/json.h>

namespace trainer::sdk {

size_t survey_json(std::string_view text, std::string_view where) {
  constexpr int deepest = 64;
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
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > deepest) {
      damaged(where, "its JSON is nested more than 64 deep");
    }
  }
  return members;
}

}  // namespace trainer::sdk
