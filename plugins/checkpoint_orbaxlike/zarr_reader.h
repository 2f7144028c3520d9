// Reads slices of Zarr arrays.
#pragma once

#include <cstddef>
#include <span>

#include <trainer/sdk/system/task_pool.h>

#include "chunk_cache.h"
#include "zarr.h"

namespace trainer::orbax::zarr {

/// Gives the pool a task for each chunk that `slice` touches, and fetches no other. The slice must
/// lie within the array. The array, the destination and the cache must outlive the pool.
void queue_read(const StoreReader& store, const Array& array, const Slice& slice,
                std::span<std::byte> destination, sdk::TaskPool& pool, ChunkCache& cache);

/// Reads the slice at once, on this thread.
void read(const StoreReader& store, const Array& array, const Slice& slice,
          std::span<std::byte> destination);

}  // namespace trainer::orbax::zarr
