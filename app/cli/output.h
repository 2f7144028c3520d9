// Prints a command's results to standard output.
#pragma once

#include <string_view>
#include <vector>

#include "observe/events.h"

namespace trainer {

/// Writes at once. Throws Error if the text is lost, as on a full disk.
void print(std::string_view text);

/// Makes `print` do nothing, in a worker other than rank 0.
void leave_output_to_another(bool leaves);

/// Prints a JSON list of objects, or a table for people, headed by the names of the fields.
void print_records(const std::vector<Fields>& records, bool json);

}  // namespace trainer
