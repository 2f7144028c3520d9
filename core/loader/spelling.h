// Names as people type them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

/// Changes ASCII letters only.
std::string lower_case(std::string_view text);

/// The insertions, deletions, replacements and swaps of neighbours between two names, case aside.
size_t edit_distance(std::string_view first, std::string_view second);

/// The candidate that `name` most likely stands for; the first of equals. Empty if there is none.
std::string nearest(std::string_view name, const std::vector<std::string>& candidates);

std::string join(const std::vector<std::string>& items, std::string_view separator);

/// Keeps empty parts.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace trainer
