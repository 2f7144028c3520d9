// The methods of Python's strings, and Jinja's filters on them.
#pragma once

#include <vector>

#include "jinja/builtins.h"

namespace trainer::data::tokenizing::jinja {

/// `text` stands for the call's first argument.
Object call_string_method(const Text& text, const Call& call, Budget& budget);
Object call_string_filter(const Text& text, const Call& call, Budget& budget);

Text lowercased(const Text& text);
Object joined_texts(const std::vector<Object>& pieces, const Text& separator, Budget& budget);

}  // namespace trainer::data::tokenizing::jinja
