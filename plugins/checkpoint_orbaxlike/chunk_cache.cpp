#include "chunk_cache.h"

#include <iterator>

namespace trainer::orbax::zarr {

Blob ChunkCache::get(const std::string& key, int64_t elements, int64_t wanted,
                     const std::function<Blob()>& decode) {
  std::unique_lock lock(mutex_);
  if (!by_key_.contains(key)) {
    lock.unlock();
    const Blob decoded = decode();
    lock.lock();
    if (!by_key_.contains(key)) {
      entries_.push_back({key, decoded, elements});
      by_key_[key] = std::prev(entries_.end());
      bytes_ += decoded.size();
    }
  }
  const auto entry = by_key_.at(key);
  Blob decoded = entry->decoded;
  entry->unread -= wanted;
  if (entry->unread <= 0) {
    drop(entry);
  }
  while (bytes_ > capacity_ && entries_.size() > 1) {
    drop(entries_.begin());
  }
  return decoded;
}

void ChunkCache::drop(std::list<Entry>::iterator entry) {
  bytes_ -= entry->decoded.size();
  by_key_.erase(entry->key);
  entries_.erase(entry);
}

}  // namespace trainer::orbax::zarr
