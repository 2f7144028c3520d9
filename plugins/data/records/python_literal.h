// Reads the lists and dictionaries that pandas and `datasets` write into the cells of a CSV file.
#pragma once

#include <optional>
#include <string_view>

#include <nlohmann/json.hpp>

namespace trainer::data {

/// What Python's `repr` or NumPy's `str` has made `text` of, or nothing if it is no such literal.
/// Throws a Refusal for an array that NumPy has shortened, and for a literal beyond JSON's limits.
std::optional<nlohmann::ordered_json> parse_python_literal(std::string_view text);

}  // namespace trainer::data
