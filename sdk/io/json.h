// JSON that a reader cannot trust. The parser is the caller's: nlohmann's, as `Json`.
#pragma once

#include <cstddef>
#include <string_view>

#include <trainer/sdk/io/bytes.h>

namespace trainer::sdk {

/// Copying or printing a document recurses, so its depth is bounded before it is built, as is
/// the number of its values. Throws Damage, or returns the number of members of all its objects,
/// repeated keys included.
size_t survey_json(std::string_view text, std::string_view where);

/// Returns what `interpret` makes of the document. Bad syntax, a missing field and a wrong type are
/// all Damage.
template <class Json, class Interpret>
auto interpret_json(std::string_view text, std::string_view where, Interpret interpret) {
  survey_json(text, where);
  try {
    return interpret(Json::parse(text));
  } catch (const typename Json::exception& error) {
    constexpr size_t longest = 200;
    const std::string_view message = error.what();
    // The library's message opens with an identifier in brackets.
    damaged(where, message.substr(message.find(']') + 2, longest));
  }
}

/// Null if `object` is not an object, or lacks the key.
template <class Json>
const Json& member(const Json& object, std::string_view key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

/// The library's own `empty()` is false for every string.
template <class Json>
bool is_empty_string(const Json& value) {
  return value.is_string() && value.template get_ref<const typename Json::string_t&>().empty();
}

/// A member that is absent or null gives `fallback`.
template <class T, class Json>
T member_or(const Json& object, std::string_view key, const T& fallback) {
  const Json& found = member(object, key);
  return found.is_null() ? fallback : found.template get<T>();
}

}  // namespace trainer::sdk
