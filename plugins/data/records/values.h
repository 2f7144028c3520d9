// Reads the values of a record. A null value is the same as a missing key, since tables fill the
// columns that a record lacks with null. Each function throws a Refusal with the cause alone.
#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace trainer::data {

using Record = nlohmann::ordered_json;

bool has_value(const Record& object, std::string_view key);
/// Moves the value out, and leaves null. Null if there is none.
Record take_value(Record& object, std::string_view key);

// In these, `name` says what the value is: "\"content\" of message 2".
std::string as_string(Record value, std::string_view name);
/// A number that is not negative, or a boolean, either of which may be in a string. 1 for null.
float as_weight(const Record& value, std::string_view name);
/// Removes the null members of objects, at any depth.
Record without_nulls(Record value, std::string_view name);

/// What a string holds as JSON. Any other value, or string, is returned as it is.
Record unpacked(Record value);

/// In quotes, and cut to a length that suits a message.
std::string in_quotes(std::string_view text);

}  // namespace trainer::data
