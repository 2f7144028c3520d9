// Makes sequences of examples, such as chats: one to a sequence or, with packing, several.
#pragma once

#include <memory>
#include <string>

#include "files/shard.h"
#include "rows/collection.h"

namespace trainer::data {

/// `lengths` are those of all examples, held out or not, since the user sees them as one file.
/// `first` says where the first that is too long stands.
[[noreturn]] void refuse_overlong(const ExampleLengths& lengths, const ExampleLimit& limit,
                                  const std::string& name, const std::string& first);

/// Its size is in tokens. `name` is for messages, and `subject` names these files to the cache.
std::unique_ptr<Collection> examples_of(Shards shards, std::string name, std::string subject,
                                        const RowRules& rules);

}  // namespace trainer::data
