// Runs a user's program as a filter, with no shell.
#pragma once

#include <string>
#include <string_view>

namespace trainer::objectives {

/// Returns its standard output, and leaves its standard error to be seen. Throws an Error, which
/// continues "the program …", unless it ends in time with the code 0. Whatever it has started is
/// killed afterwards.
std::string run_filter(const std::string& path, std::string_view input, double most_seconds,
                       size_t most_bytes);

}  // namespace trainer::objectives
