// Which files of a repository make up its splits, by the rules of the library `datasets`.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <trainer/hub/tree.h>

#include "hub/card.h"

namespace trainer::data {

/// The files of each split, by its name. No split is empty.
using NamedSplits = std::map<std::string, std::vector<std::string>>;

/// The files that a path or a glob matches, in order. Wildcards match no hidden name.
std::vector<std::string> files_matching(const hub::Tree& tree, const std::string& pattern);

/// Whether it only describes the data, as a README does.
bool is_about_the_data(const std::string& path);

/// By the subset's patterns, or if it has none by the names of the files. Throws a Refusal for a
/// file that the subset names and the tree lacks.
NamedSplits splits_in(const hub::Tree& tree, const CardSubset& subset);

}  // namespace trainer::data
