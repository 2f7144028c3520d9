// Jinja's operators and slices, with Python's meaning.
#pragma once

#include <string_view>

#include "jinja/value.h"

namespace trainer::data::tokenizing::jinja {

/// Arithmetic, a comparison, `~`, `in` or `not in`.
Object operate(std::string_view sign, const Object& left, const Object& right, Budget& budget);

/// `object[start:stop:step]`, with none for each that is left out.
Object slice_of(const Object& object, const Object& start, const Object& stop, const Object& step);

}  // namespace trainer::data::tokenizing::jinja
