// The splits of a data set, as the names of its files and folders tell them.
#pragma once

#include <filesystem>
#include <vector>

namespace trainer::data {

enum class Split { none, train, validation, test };

/// For each file, which lies below `root`.
///
/// Any text may have "test" or "dev" in its name. So a name counts only if it says nothing else,
/// or if a name beside it begins alike and goes on with "train".
std::vector<Split> splits_of(const std::vector<std::filesystem::path>& files,
                             const std::filesystem::path& root);

}  // namespace trainer::data
