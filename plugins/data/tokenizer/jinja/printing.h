// Writes values as Python and its `json` module do. Strings keep their marks.
#pragma once

#include <optional>
#include <string>

#include "jinja/value.h"

namespace trainer::data::tokenizing::jinja {

std::string python_float(double value);

/// As `repr`. Its work is in proportion to the object's weight.
Text python_literal(const Object& object);

struct JsonStyle {
  bool escapes_non_ascii = false;
  bool sorts_keys = false;
  /// With one, each item has its own line.
  std::optional<std::string> indent;
  std::string after_item = ", ";
  std::string after_key = ": ";
};

/// As `json.dumps`.
Text json_text(const Object& object, const JsonStyle& style, Budget& budget);

}  // namespace trainer::data::tokenizing::jinja
