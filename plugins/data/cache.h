// What takes a pass over the data to make, kept for the next start.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "blob.h"

namespace trainer::data {

/// Of an entry's folder, which may lie among the data.
constexpr const char* cache_entry_extension = ".trainer-cache";

using Emit = std::function<void(std::string)>;

struct CacheKey {
  /// Says what is made. The cache keeps one entry for each.
  std::string subject;
  /// Changes when that entry is out of date.
  std::string state;
  /// Otherwise it is made in memory, at each start.
  bool is_worth_storing = true;
};

/// The place, the size and the times of each file.
CacheKey key_of_files(const std::vector<std::filesystem::path>& files);

/// What `make` emits, or did in an earlier call. Of several processes one makes it, and the others
/// wait. An empty `folder` is the user's usual one.
std::vector<Blob> cached(const std::filesystem::path& folder, const CacheKey& key,
                         const std::function<void(const Emit&)>& make);

}  // namespace trainer::data
