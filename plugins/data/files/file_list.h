// Expands a path, a folder or a glob into its files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace trainer::data {

/// A file or a folder that an entry reaches, and that is not read.
struct LeftOut {
  std::filesystem::path path;
  /// For people: "hidden".
  std::string reason;
};

/// What one path, folder or glob stands for.
struct Listing {
  /// In order of name.
  std::vector<std::filesystem::path> files;
  /// The entry is the name of its one file.
  bool is_named = false;
  /// The folder that is searched: the entry itself, or the fixed part of a glob.
  std::filesystem::path root;
  std::vector<LeftOut> left_out;
};

/// `entry` is absolute. Folders and globs leave out hidden files, and what runs write. Throws a
/// Refusal if it gives no file.
Listing list_files(const std::string& entry);

/// For the log: a line for each reason, which begins with a line break. Long lists are shortened.
std::string describe_left_out(const std::vector<LeftOut>& all);

/// A short name for an entry, safe in a file name. It depends on the entry's text alone, so a run
/// is found again when its data has gained a file.
std::string label_of(const std::filesystem::path& entry);

}  // namespace trainer::data
