// The token cache: keeps what takes a pass over the data to compute, for the next start.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/options.h>

#include "blob.h"
#include "cache/entry.h"

namespace trainer::data {

/// Takes bytes that come from `with_block_checksums`.
using Emit = std::function<void(std::string)>;

struct CacheKey {
  /// Says what is made. The cache keeps one entry for each.
  std::string subject;
  /// Changes when that entry is out of date.
  std::string state;
  /// Otherwise it is made in memory, at each start.
  bool is_worth_storing = true;
};

/// The place, the size and the times of each file. Files of fewer than `least_stored` bytes in all
/// are not worth an entry.
CacheKey key_of_files(const std::vector<std::filesystem::path>& files, int64_t least_stored);

class Cache {
 public:
  /// `cache_dir` and `cache_gigabytes`.
  static void declare_options(Options& options);
  /// With `leaves_nothing` it reads the entries that there are, and stores none.
  Cache(const Options& options, bool leaves_nothing);

  /// Returns what `make` emits, or emitted in an earlier call. If the disk has locks, one process
  /// makes it and the others wait.
  std::vector<Blob> get(const CacheKey& key, const std::function<void(const Emit&)>& make);

  /// Removes entries that nobody is using: those that are old, and then the least recently used
  /// until the rest fit. To be called once all that a start needs has been asked for.
  void trim() const;

 private:
  std::vector<Blob> store(CacheEntry& entry, const std::function<void(const Emit&)>& make);
  /// Stores the blobs in unlinked files, which vanish with the process.
  std::vector<Blob> make_for_now(const std::function<void(const Emit&)>& make) const;

  /// Empty if there is no place for one.
  std::filesystem::path folder_;
  bool is_usual_folder_;
  std::optional<double> gigabytes_;
  bool leaves_nothing_;
  std::vector<CacheEntry> in_use_;
};

}  // namespace trainer::data
