// Cuts a stream of tokens into sequences: number n begins at token n * length, and each token's
// target is the next one. Training takes only whole sequences, and evaluation pads its last.
#pragma once

#include <memory>
#include <string>

#include "files/corpus.h"
#include "rows/collection.h"

namespace trainer::data {

/// Its size is in tokens. `name` is for messages.
std::unique_ptr<Collection> windows_of(TokenFiles files, std::string name, const RowRules& rules);

}  // namespace trainer::data
