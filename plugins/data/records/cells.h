// Gives the cells of a CSV row the values that JSON would have had.
#pragma once

#include "records/shapes.h"

namespace trainer::data {

/// A cell cannot tell an empty string from a missing value, nor text from a list, so its column
/// decides. Throws a Refusal with the cause alone.
void interpret_cells(Record& record, const ShapeRules& rules);

}  // namespace trainer::data
