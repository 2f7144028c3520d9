// One text in the forms in which editors save it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace trainer::testing {

struct SavedText {
  std::string form;
  std::string bytes;
};

/// `text` is UTF-8 with LF line ends. Each form is one that is read without naming it.
std::vector<SavedText> saved_forms(std::string_view text);

/// `encoding` is a name that iconv knows.
std::string encoded(std::string_view text, const char* encoding);

}  // namespace trainer::testing
