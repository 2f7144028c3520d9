#include "shards.h"

#include <format>
#include <map>
#include <memory>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/checkpoint/staging.h>
#include <trainer/sdk/system/stopwatch.h>

#include "reader.h"
#include "writer.h"

namespace trainer::mdl {
namespace {

namespace fs = std::filesystem;
using Slices = std::map<StatePath, const StateArray*>;

constexpr size_t slab_bytes = size_t{8} << 20U;

fs::path shard_file(const sdk::Team& team, int rank) {
  return team.scratch() / std::format("shard.{}", rank);
}

Slices slices_of(const StateTree& state) {
  Slices slices;
  for (const StateArray& array : state.arrays) {
    slices[array.path] = &array;
  }
  return slices;
}

void write_own_slices(const StateTree& state, const fs::path& path) {
  Contents contents;
  for (const StateArray& array : state.arrays) {
    contents.arrays.push_back({array.path, array.dtype, array.slice.extent});
  }
  const Slices slices = slices_of(state);
  write_bare(
      std::move(contents),
      [&](const StoredArray& array, const Sink& sink) {
        sink(sdk::bytes_of(*slices.at(array.path)));
      },
      path);
}

/// Rank 0's view of all workers' slices.
class Assembly {
 public:
  Assembly(const sdk::Share& share, sdk::Team& team)
      : share_(&share), team_(&team), own_(slices_of(share.state)), shards_(team.workers()) {}

  void supply(const StoredArray& array, const Sink& sink) {
    const Slice whole = Slice::whole(array.shape);
    if (const auto own = own_.find(array.path); own != own_.end() && own->second->slice == whole) {
      sink(sdk::bytes_of(*own->second));
      show_progress();
      return;
    }
    const std::map<int, Slice> holders = holders_of(array.path);
    sdk::for_each_slab(whole, slab_bytes / size_of(array.dtype), [&](const Slice& slab) {
      slab_.resize(sdk::size_of(slab, array.dtype));
      for (const auto& [rank, held] : holders) {
        if (sdk::overlaps(held, slab)) {
          take_from(rank, held, array, slab);
        }
      }
      sink(slab_);
      show_progress();
    });
  }

 private:
  std::map<int, Slice> holders_of(const StatePath& path) const {
    std::map<int, Slice> holders;
    // A worker's first tile is at one corner of its slice, and its last at the other.
    share_->layout.at(path).for_each_tile([&](const Slice& tile, int rank) {
      Slice& held = holders.try_emplace(rank, tile).first->second;
      for (size_t axis = 0; axis < tile.start.size(); ++axis) {
        held.extent[axis] = tile.start[axis] + tile.extent[axis] - held.start[axis];
      }
    });
    return holders;
  }

  void take_from(int rank, const Slice& held, const StoredArray& array, const Slice& slab) {
    if (rank == 0) {
      sdk::copy_overlap(held, sdk::bytes_of(*own_.at(array.path)), slab, slab_, array.dtype);
      return;
    }
    const Slice both = sdk::overlap(held, slab);
    const Slice within = sdk::relative_to(both, held);
    if (both == slab) {
      shard_of(rank).read(array.path, within, slab_);
      return;
    }
    piece_.resize(sdk::size_of(both, array.dtype));
    shard_of(rank).read(array.path, within, piece_);
    sdk::copy_overlap(both, piece_, slab, slab_, array.dtype);
  }

  CheckpointReader& shard_of(int rank) {
    if (!shards_[rank]) {
      team_->fetch(shard_file(*team_, rank));
      shards_[rank] = open_shard(shard_file(*team_, rank));
    }
    return *shards_[rank];
  }

  /// Writing a large file may take longer than the other workers would wait at one barrier.
  void show_progress() {
    if (since_meeting_.seconds() > 1) {
      team_->broadcast("writing");
      since_meeting_.restart();
    }
  }

  const sdk::Share* share_;
  sdk::Team* team_;
  Slices own_;
  /// By rank.
  std::vector<std::unique_ptr<CheckpointReader>> shards_;
  std::vector<std::byte> slab_;
  std::vector<std::byte> piece_;
  Stopwatch since_meeting_;
};

}  // namespace

void write_shares(const sdk::Share& share, const fs::path& path, sdk::Team& team) {
  if (!team.leads()) {
    if (!share.state.arrays.empty()) {
      write_own_slices(share.state, shard_file(team, team.rank()));
      team.send(shard_file(team, team.rank()));
    }
    team.meet();
    while (!team.broadcast("").empty()) {
    }
    return;
  }
  team.meet();
  Contents contents{.scalars = share.state.scalars};
  for (const auto& [array, tiling] : share.layout) {
    contents.arrays.push_back({array, tiling.dtype(), tiling.shape()});
  }
  Assembly assembly(share, team);
  write_mdl(
      std::move(contents),
      [&](const StoredArray& array, const Sink& sink) { assembly.supply(array, sink); }, path,
      share.caching);
  team.broadcast("");
}

}  // namespace trainer::mdl
