#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace trainer::data {

/// The files that absolute paths, folders and globs stand for: entry by entry, and within one by
/// name. Folders and globs leave out hidden files. Throws a Refusal for an entry that gives none.
std::vector<std::filesystem::path> list_files(const std::vector<std::string>& entries);

/// A short name for an entry, safe in a file name. It depends on the entry's text alone, so a run
/// is found again when its data has gained a file.
std::string label_of(const std::filesystem::path& entry);

}  // namespace trainer::data
