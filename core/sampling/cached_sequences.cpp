#include "sampling/cached_sequences.h"

#include <algorithm>
#include <utility>

namespace trainer {

void CachedSequences::remove(size_t place) {
  const int64_t last = std::ssize(members) - 1;
  for (at::Tensor& entry : cache.entries) {
    if (std::cmp_less(place, last)) {
      entry[static_cast<int64_t>(place)].copy_(entry[last]);
    }
    entry = entry.narrow(0, 0, last);
  }
  members[place] = members.back();
  members.pop_back();
}

CachedSequences CachedSequences::joined(std::span<CachedSequences> parts) {
  CachedSequences all;
  for (const CachedSequences& part : parts) {
    all.members.insert(all.members.end(), part.members.begin(), part.members.end());
  }
  for (size_t index = 0; index < parts.front().cache.entries.size(); ++index) {
    std::vector<int64_t> sizes = parts.front().cache.entries[index].sizes().vec();
    for (const CachedSequences& part : parts) {
      std::ranges::transform(sizes, part.cache.entries[index].sizes(), sizes.begin(),
                             std::ranges::max);
    }
    sizes.front() = std::ssize(all.members);
    const at::Tensor& entry =
        all.cache.entries.emplace_back(parts.front().cache.entries[index].new_zeros(sizes));
    for (int64_t first = 0; CachedSequences& part : parts) {
      const at::Tensor mine = std::move(part.cache.entries[index]);
      at::Tensor place = entry.narrow(0, std::exchange(first, first + mine.size(0)), mine.size(0));
      for (int64_t axis = 1; axis < mine.dim(); ++axis) {
        place = place.narrow(axis, 0, mine.size(axis));
      }
      place.copy_(mine);
    }
  }
  return all;
}

}  // namespace trainer
