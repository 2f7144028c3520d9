// A cache of decoded Zarr chunks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>

#include "store.h"

namespace trainer::orbax::zarr {

/// Keeps chunks of which only some elements have been read. MaxText's chunks hold up to 2 GiB and
/// all layers, so decoding one again for each slab or layer would take most of the time. It is
/// thread-safe.
class ChunkCache {
 public:
  /// It keeps one chunk even if that is larger.
  explicit ChunkCache(size_t capacity) : capacity_(capacity) {}

  /// The chunk has `elements`, of which the caller reads `wanted`.
  Blob get(const std::string& key, int64_t elements, int64_t wanted,
           const std::function<Blob()>& decode);

 private:
  struct Entry {
    std::string key;
    Blob decoded;
    int64_t unread = 0;
  };

  void drop(std::list<Entry>::iterator entry);

  size_t capacity_;
  std::mutex mutex_;
  /// Oldest first.
  std::list<Entry> entries_;
  std::map<std::string, std::list<Entry>::iterator> by_key_;
  size_t bytes_ = 0;
};

}  // namespace trainer::orbax::zarr
