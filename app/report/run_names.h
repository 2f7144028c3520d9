// Gives the runs in a report short names that tell them apart.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace trainer::report {

/// For each of these absolute paths, the shortest end of it that no other has: "a", or "old/a".
std::vector<std::string> distinct_names(const std::vector<std::filesystem::path>& folders);

}  // namespace trainer::report
