// Turns the paths in an option into the files that are read.
#pragma once

#include <set>
#include <string>
#include <vector>

#include <trainer/api/options.h>

#include "files/file_list.h"
#include "files/formats.h"
#include "files/splits.h"
#include "rows/collection.h"

namespace trainer::data {

/// Some files, as an option names them.
struct Selection {
  std::vector<std::string> entries;
  /// A word of `data.format`.
  std::string format;
  /// `data.encoding`, as `sdk::find_encoding` spells it.
  std::string encoding;
  Use use = Use::training;
  Detection detection = Detection::content;
  /// `data.as_listed`
  bool as_listed = false;
  /// Those of `[data]`, which record the commits of data sets on the Hub.
  Options* options = nullptr;
  /// Whether a validation split would be used, and so is worth downloading.
  bool wants_validation = false;
};

struct SelectedFiles {
  std::vector<DataFile> files;
  /// The validation split of the folders and globs that are trained on.
  std::vector<DataFile> validation;
  std::vector<LeftOut> left_out;
  /// Each entry is the name of a file.
  bool are_named = true;
};

/// Throws a Refusal for an entry that gives none.
SelectedFiles select_files(const Selection& selection);

/// The splits that are read of an entry that has these.
std::set<Split> splits_to_read(const std::set<Split>& present, Use use, const std::string& entry);

/// Removes those of `files` that are among `others`, under any name, and returns them.
std::vector<DataFile> remove_shared(std::vector<DataFile>& files,
                                    const std::vector<DataFile>& others);

}  // namespace trainer::data
