// How format 0.5 describes a tree: in JSON, in attributes of the root.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "contents.h"

namespace trainer::mdl {

/// The release whose format this is. Model Zoo does not compare a version that has a label.
constexpr const char* release = "2.10.0+trainer";

/// Returns the names and texts of the attributes: the spec, and a record for each leaf. Throws an
/// Error for a tree that Cerebras could not load.
std::vector<std::pair<std::string, std::string>> tree_records(const Contents& contents);

}  // namespace trainer::mdl
