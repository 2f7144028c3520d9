#pragma once

#include <memory>
#include <string>

#include "files/corpus.h"
#include "rows/collection.h"

namespace trainer::data {

/// Counts in tokens. Row r has those from r * length on, and as targets their successors. Training
/// takes whole rows only, and evaluation pads its last. `name` is for people.
std::unique_ptr<Collection> windows_of(TokenFiles files, std::string name, const RowRules& rules);

}  // namespace trainer::data
