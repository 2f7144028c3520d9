#pragma once

#include <memory>
#include <string>
#include <vector>

#include "files/shard.h"
#include "rows/collection.h"

namespace trainer::data {

/// Counts in tokens. Each document begins in a row of its own or, with packing, beside others.
/// `name` is for people, and `subject` tells the cache which files these are.
std::unique_ptr<Collection> examples_of(Shards shards, std::string name, std::string subject,
                                        const RowRules& rules);

}  // namespace trainer::data
