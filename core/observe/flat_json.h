// Finds the members of a JSON object without building a tree, which would take most of the time.
#pragma once

#include <string_view>
#include <vector>

#include <trainer/api/value.h>

namespace trainer::report {

/// As they are written, so a string has its quotes.
struct JsonMember {
  std::string_view name;
  std::string_view value;
};

/// Replaces `members`, which point into `line`. False if that is not one whole object.
bool split_object(std::string_view line, std::vector<JsonMember>& members);

/// Empty unless `json` is a number or a string.
Value scalar_of(std::string_view json);

}  // namespace trainer::report
