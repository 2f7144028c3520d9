// Checks that token files are all there, and have not changed.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cache/cache.h"
#include "files/shard.h"

namespace trainer::data {

/// The name of shard `index` in its set.
std::string shard_name(int64_t index);

/// Throws a Refusal if the one before or after any of them is missing from its folder, since a copy
/// that was cut short looks like a smaller corpus.
void check_set_is_whole(const Shards& shards);

// These read all of each file, unless the cache knows them with their present sizes and times.

/// Verifies the shards that have no block checksums. Throws Damage.
void verify_unchecked_shards(const Shards& shards, Cache& cache);
std::string digest_of_files(const std::vector<std::filesystem::path>& files, Cache& cache);

}  // namespace trainer::data
