// Text for people.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace trainer {

/// Valid UTF-8 that cannot steer a terminal: a bad byte, or a control character other than newline
/// and tab, becomes U+FFFD. Carriage returns are dropped.
std::string printable(std::string_view bytes);

/// Its beginning, and dots, if it would not fit a column of a table.
std::string abridged(std::string_view text);

/// "45 s", "12 min 5 s", "3 h 20 min"
std::string describe_duration(double seconds);

/// "3.2 MB"
std::string describe_size(size_t bytes);

}  // namespace trainer
