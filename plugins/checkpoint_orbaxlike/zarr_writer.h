// Writes the chunks of Zarr arrays from the slices that workers hold.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include <trainer/sdk/checkpoint/team.h>

#include "chunk_plan.h"
#include "store.h"
#include "zarr.h"

namespace trainer::orbax::zarr {

/// One worker's slice of an array.
struct Shard {
  Array array;
  Slice slice;
  std::span<const std::byte> elements;
};

/// Writes a chunk that begins with `elements`, padded with zeros.
void write_chunk(StoreWriter& store, const Array& array, std::string key,
                 std::span<const std::byte> elements);

/// Writes this worker's chunks. Every worker of the team must call it, even with no shards.
void write_shards(StoreWriter& store, std::span<const Shard> shards, const ChunkPlan& plan,
                  sdk::Team& team);

}  // namespace trainer::orbax::zarr
