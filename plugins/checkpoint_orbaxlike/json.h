#pragma once

#include <string_view>

#include <nlohmann/json.hpp>

#include "bytes.h"

namespace trainer::orbax {

using Json = nlohmann::json;

/// Copying or printing a document recurses, so its depth is bounded before it is built.
inline void check_nesting(std::string_view text, std::string_view where) {
  constexpr int deepest = 64;
  int depth = 0;
  bool quoted = false;
  bool escaped = false;
  for (const char letter : text) {
    if (quoted) {
      quoted = escaped || letter != '"';
      escaped = !escaped && letter == '\\';
    } else if (letter == '"') {
      quoted = true;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > deepest) {
      damaged(where, "its JSON is nested more than 64 deep");
    }
  }
}

/// Returns what `interpret` makes of the document. Bad syntax, a missing field and a wrong type are
/// all Damage.
template <class Interpret>
auto read_json(std::string_view text, std::string_view where, Interpret interpret) {
  check_nesting(text, where);
  try {
    return interpret(Json::parse(text));
  } catch (const Json::exception& error) {
    constexpr size_t longest = 200;
    const std::string_view message = error.what();
    // The library's message opens with an identifier in brackets.
    damaged(where, message.substr(message.find(']') + 2, longest));
  }
}

/// A field that is absent or null gives `fallback`.
template <class T>
T field_or(const Json& object, const char* name, const T& fallback) {
  const auto field = object.find(name);
  return field == object.end() || field->is_null() ? fallback : field->template get<T>();
}

}  // namespace trainer::orbax
